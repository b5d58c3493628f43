#include "wire/link.h"

#include "base/error.h"
#include "base/workers.h"

#define TRIM_AFTER_MS 2000
#define MAX_REASON_SIZE 2048

struct Link {
    Transport *transport;
    Channel *channel;
    const LinkHandler *handler;
    void *data;
    Deferred flush;
    Timer *trim;
    bool trim_started;
};

typedef struct {
    Link *const *link;
    const LinkCall *call;
    Bytes request;
    Buffer *reply;
    Stream *stream;
    Timer *timer;
    GError *error;
    Latch done;
} PendingCall;

static void trim(void *data)
{
    Link *link = data;
    link->trim_started = false;
    channel_trim(link->channel);
}

static void flush(void *data)
{
    Link *link = data;
    Bytes output = channel_output(link->channel);
    if (output.size == 0 || transport_congested(link->transport))
        return;
    transport_write(link->transport, output);
    channel_written(link->channel, output.size);
}

static void on_output(void *data)
{
    Link *link = data;
    deferred_schedule(&link->flush);
}

static void on_request(Stream *stream, const StreamRequest *request, void *data)
{
    Link *link = data;
    link->handler->request(stream, request, link->data);
}

static void on_received(Bytes bytes, void *data)
{
    Link *link = data;
    if (!link->trim_started)
        timer_start(link->trim, TRIM_AFTER_MS);
    link->trim_started = true;

    memcpy(channel_input_space(link->channel, bytes.size), bytes.data, bytes.size);
    const char *fault = channel_received(link->channel, bytes.size);
    if (fault && link->handler->restarted) {
        channel_begin(link->channel);
        link->handler->restarted(fault, link->data);
    } else if (fault) {
        g_autoptr(GError) error = g_error_new_literal(SPACE_ERROR, STATUS_DISCONNECTED, fault);
        link->handler->lost(error, link->data);
    }
}

static void on_ended(const GError *error, void *data)
{
    Link *link = data;
    g_autoptr(GError) lost = g_error_new_literal(
        SPACE_ERROR, STATUS_DISCONNECTED, error ? error->message : "it closed the connection");
    link->handler->lost(lost, link->data);
}

Link *link_new(Transport *transport, ChannelRole role, size_t max_streams,
               const LinkHandler *handler, void *data)
{
    static const ChannelHandler channel_handler = {.request = on_request, .output = on_output};
    static const TransportHandler transport_handler = {on_received, on_output, on_ended};

    Link *link = g_new(Link, 1);
    *link = (Link){
        .transport = transport,
        .channel = channel_new(role, max_streams, &channel_handler, link),
        .handler = handler,
        .data = data,
        .flush = {flush, link},
        .trim = timer_new(trim, link),
    };
    transport_start(transport, &transport_handler, link);
    if (role != CHANNEL_CALLEE)
        channel_begin(link->channel);
    return link;
}

void link_free(Link *link)
{
    if (!link)
        return;
    channel_free(link->channel);
    deferred_cancel(&link->flush);
    timer_free(link->trim);
    transport_abort(link->transport);
    g_free(link);
}

Channel *link_channel(Link *link)
{
    return link->channel;
}

static void finish_call(Status status, Bytes payload, void *data)
{
    PendingCall *pending = data;
    timer_free(pending->timer);
    pending->error = stream_error(status, payload);
    if (!pending->error && pending->reply)
        buffer_append(pending->reply, payload);
    latch_open(&pending->done);
}

static void on_call_timeout(void *data)
{
    PendingCall *pending = data;
    stream_close(pending->stream, STATUS_CANCELLED, NO_BYTES);
    finish_call(STATUS_TIMEOUT, bytes_of_text("no answer came in time"), pending);
}

static void on_call_message(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    PendingCall *pending = data;
    if (pending->call->messages)
        g_ptr_array_add(pending->call->messages, g_bytes_new(payload.data, payload.size));
}

static void start_call(void *data)
{
    static const StreamHandler handler = {.message = on_call_message, .closed = finish_call};
    PendingCall *pending = data;
    Link *link = *pending->link;
    if (!link) {
        finish_call(STATUS_DISCONNECTED, bytes_of_text("there is no connection"), pending);
        return;
    }
    StreamRequest request = {.op = pending->call->op, .payload = pending->request};
    pending->stream = stream_open(link->channel, &request, &handler, pending);
    if (!pending->stream) {
        finish_call(STATUS_UNAVAILABLE, bytes_of_text("too many requests are under way"), pending);
        return;
    }
    pending->timer = timer_new(on_call_timeout, pending);
    timer_start(pending->timer, pending->call->timeout_ms);
}

bool link_call(Link *const *link, const LinkCall *call, Buffer *reply, GError **error)
{
    auto_buffer Buffer request = {0};
    PendingCall pending = {
        .link = link,
        .call = call,
        .request = call->schema ? message_encode(call->schema, call->request, &request) : NO_BYTES,
        .reply = reply,
    };
    if (pending.request.size > CHANNEL_MAX_PAYLOAD)
        return fail(error, STATUS_TOO_LARGE, "the request is too large");

    loop_post(start_call, &pending);
    latch_wait(&pending.done);
    latch_clear(&pending.done);
    if (pending.error)
        g_propagate_error(error, pending.error);
    return !pending.error;
}

GError *stream_error(Status status, Bytes payload)
{
    if (status == STATUS_OK)
        return NULL;
    g_autofree char *reason =
        g_utf8_make_valid((const char *)payload.data, (gssize)MIN(payload.size, MAX_REASON_SIZE));
    return g_error_new_literal(SPACE_ERROR, status, reason);
}

void stream_finish(Stream *stream, const GError *error)
{
    stream_close(stream, error_status(error), error ? bytes_of_text(error->message) : NO_BYTES);
}

void stream_send_message(Stream *stream, uint8_t tag, const Schema *schema, const void *message)
{
    auto_buffer Buffer buffer = {0};
    stream_send(stream, tag, message_encode(schema, message, &buffer));
}
