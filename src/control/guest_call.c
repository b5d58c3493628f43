#include "control/guest_call.h"

#include "base/error.h"
#include "base/loop.h"
#include "base/random.h"
#include "control/nodes.h"

/* Enough to keep bulk data flowing over three hops. */
#define BULK_WINDOW (1 * MIB)
/* What a NodeRequest adds to its body. */
#define ENVELOPE_SIZE KIB

struct GuestCall {
    Route *route;
    GuestOp op;
    uint64_t id;
    Buffer request; /* kept while the call may have to be sent again */
    const GuestCallHandler *handler;
    void *data;

    /* At most one of these is under way. */
    Stream *stream;
    Timer *node_wait;
    Deferred failure;
    bool repairing;

    bool paused, cancelled;
    bool answered, repaired, repeated;
    bool readmitting;  /* on the way back to a feed, after the stream to it was lost */
    uint64_t position; /* in that feed, of the next record */
    GError *error;
};

static GList *waiting;

static void send_call(GuestCall *call);

static void stop_waiting(GuestCall *call)
{
    if (call->node_wait)
        waiting = g_list_remove(waiting, call);
    g_clear_pointer(&call->node_wait, timer_free);
}

static void free_call(GuestCall *call)
{
    stop_waiting(call);
    deferred_cancel(&call->failure);
    route_unref(call->route);
    buffer_clear(&call->request);
    g_clear_error(&call->error);
    g_free(call);
}

static void finish(GuestCall *call, Bytes reply, const GError *error)
{
    call->handler->closed(error ? NO_BYTES : reply, error, call->data);
    free_call(call);
}

static void report_failure(void *data)
{
    GuestCall *call = data;
    finish(call, NO_BYTES, call->error);
}

static void fail_soon(GuestCall *call, Status status, const char *message)
{
    call->error = g_error_new_literal(SPACE_ERROR, status, message);
    deferred_schedule(&call->failure);
}

static void on_repaired(Route *route, const GError *error, void *data)
{
    GuestCall *call = data;
    call->repairing = false;
    if (call->cancelled) {
        free_call(call);
    } else if (error) {
        finish(call, NO_BYTES, error);
    } else {
        route_unref(call->route);
        call->route = route_ref(route);
        send_call(call);
    }
}

static bool follows_feed(const GuestCall *call)
{
    return guest_op_info(call->op)->cursor_offset > 0;
}

/*
 * A stream holds a lease on the execution that admitted it. So it asks again under the same request
 * ID and the same route, which is never repaired: a node takes that only from the same execution.
 */
static void readmit(GuestCall *call)
{
    const GuestOpInfo *op = guest_op_info(call->op);
    g_autofree void *request = g_malloc(op->request->struct_size);
    auto_buffer Buffer first = call->request;
    call->request = (Buffer){0};
    if (!message_decode(op->request, buffer_bytes(&first), request))
        g_error("cannot read back request %u", call->op);
    G_STRUCT_MEMBER(GuestCursor, request, op->cursor_offset) = (GuestCursor){true, call->position};
    message_encode(op->request, request, &call->request);
    call->readmitting = true;
    send_call(call);
}

static void on_message(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    GuestCall *call = data;
    bool seen_before = call->readmitting && tag == TAG_READY;
    GuestFeed feed;
    if (!follows_feed(call))
        buffer_clear(&call->request);
    else if (tag == TAG_READY && message_decode(&guest_feed_schema, payload, &feed))
        call->position = feed.position;
    else
        call->position++;
    call->answered = true;
    call->readmitting = call->repeated = false;
    if (seen_before)
        return;
    if (call->handler->message) {
        call->handler->message(tag, payload, call->data);
        return;
    }
    stream_close(g_steal_pointer(&call->stream), STATUS_CANCELLED, NO_BYTES);
    fail_soon(call, STATUS_INTERNAL, "the guest sent a message where none belongs");
}

static void on_writable(Stream *stream, void *data)
{
    GuestCall *call = data;
    if (call->handler->writable)
        call->handler->writable(call->data);
}

static void on_closed(Status status, Bytes payload, void *data)
{
    GuestCall *call = data;
    call->stream = NULL;
    if (!call->answered && status == STATUS_REFRESH_ROUTE && !call->repaired) {
        call->repaired = call->repairing = true;
        route_repair(call->route, on_repaired, call);
    } else if (!call->answered && status == STATUS_DISCONNECTED && !call->repeated &&
               guest_op_info(call->op)->repeatable) {
        call->repeated = true;
        send_call(call);
    } else if (call->answered && status == STATUS_DISCONNECTED && !call->repeated &&
               follows_feed(call)) {
        call->repeated = call->readmitting;
        readmit(call);
    } else if (call->readmitting && status >= STATUS_UNAVAILABLE) {
        fail_soon(call, STATUS_DISCONNECTED, "the sandbox has been paused, rolled back or killed");
    } else {
        g_autoptr(GError) error =
            stream_error(status == STATUS_REFRESH_ROUTE ? STATUS_UNAVAILABLE : status, payload);
        finish(call, payload, error);
    }
}

static void on_node_wait_over(void *data)
{
    GuestCall *call = data;
    stop_waiting(call);
    fail_soon(call, call->answered ? STATUS_DISCONNECTED : STATUS_UNAVAILABLE,
              "the sandbox's node is not ready");
}

static bool is_bulk(GuestOp op)
{
    return op == GUEST_FILE_READ || op == GUEST_FILE_WRITE || op == GUEST_FILE_UNPACK ||
           op == GUEST_DIAL;
}

static void send_call(GuestCall *call)
{
    static const StreamHandler handler = {on_message, on_writable, on_closed};
    const Execution *execution = &call->route->execution;
    Channel *channel = nodes_channel(execution->node);
    if (!channel) {
        call->node_wait = timer_new(on_node_wait_over, call);
        timer_start(call->node_wait, NODE_WAIT_MS);
        waiting = g_list_prepend(waiting, call);
        return;
    }

    NodeRequest request = {.guest_op = call->op, .body = buffer_bytes(&call->request)};
    g_strlcpy(request.sandbox, execution->sandbox, sizeof request.sandbox);
    Access access;
    if (!node_relay_access(&request, &access, NULL))
        g_error("request %u cannot be made of a guest", call->op);
    if (access.purpose == PURPOSE_PORT)
        request.protocol = access.protocol = route_port_protocol(call->route, access.port);
    request.capability = route_capability(call->route, access);

    auto_buffer Buffer payload = {0};
    StreamRequest outer = {NODE_RELAY, call->id, is_bulk(call->op) ? BULK_WINDOW : 0,
                           message_encode(&node_request_schema, &request, &payload)};
    call->stream = stream_open(channel, &outer, &handler, call);
    if (call->stream)
        stream_set_reading(call->stream, !call->paused);
    else
        fail_soon(call, STATUS_EXHAUSTED, "the sandbox's node has too many requests under way");
}

GuestCall *guest_call_start(Route *route, GuestOp op, const void *request,
                            const GuestCallHandler *handler, void *data)
{
    GuestCall *call = g_new(GuestCall, 1);
    *call = (GuestCall){.route = route_ref(route),
                        .op = op,
                        .id = random_id(),
                        .handler = handler,
                        .data = data,
                        .failure = {report_failure, call}};
    if (request)
        message_encode(guest_op_info(op)->request, request, &call->request);
    if (buffer_size(&call->request) > CHANNEL_MAX_PAYLOAD - ENVELOPE_SIZE)
        fail_soon(call, STATUS_TOO_LARGE, "the request is larger than 2 MiB");
    else
        send_call(call);
    return call;
}

void guest_call_resume_waiting(void)
{
    g_autoptr(GList) calls = g_list_reverse(g_steal_pointer(&waiting));
    for (GList *item = calls; item; item = item->next) {
        GuestCall *call = item->data;
        g_clear_pointer(&call->node_wait, timer_free);
        send_call(call);
    }
}

void guest_call_send(GuestCall *call, GuestTag tag, Bytes payload)
{
    if (call->stream && payload.size == 0)
        stream_send(call->stream, tag, payload);
    else if (call->stream)
        stream_send_chunks(call->stream, tag, payload);
}

bool guest_call_writable(const GuestCall *call)
{
    return call->stream && stream_writable(call->stream);
}

void guest_call_set_reading(GuestCall *call, bool reading)
{
    call->paused = !reading;
    if (call->stream)
        stream_set_reading(call->stream, reading);
}

void guest_call_cancel(GuestCall *call)
{
    if (call->stream)
        stream_close(call->stream, STATUS_CANCELLED, NO_BYTES);
    call->cancelled = true;
    if (!call->repairing)
        free_call(call);
}
