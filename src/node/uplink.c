#include "node/uplink.h"

#include "base/error.h"
#include "base/workers.h"
#include "wire/node.h"
#include "wire/tunnel.h"

typedef struct {
    Link *link;
    Execution execution;
} Gateway;

/* The loop's: a Link * for each control plane, and the one that is asked. */
static GQueue controls;
static Link *chosen;

static GMutex mutex;
static GCond changed;
static bool connected;

static void choose(void)
{
    Link **newest = g_queue_peek_tail(&controls);
    chosen = newest ? *newest : NULL;
    LOCK_MUTEX(&mutex);
    connected = chosen != NULL;
    g_cond_broadcast(&changed);
}

static void on_control_lost(const GError *error, void *data)
{
    g_autofree Link **link = data;
    g_queue_remove(&controls, link);
    choose();
    link_free(*link);
}

void uplink_accept(Stream *stream)
{
    static const LinkHandler handler = {.lost = on_control_lost};
    Link **link = g_new(Link *, 1);
    *link = tunnel_new(stream, CHANNEL_CALLER, &handler, link);
    g_queue_push_tail(&controls, link);
    choose();
}

Stream *uplink_open(UplinkOp op, const Execution *execution, Bytes body,
                    const StreamHandler *handler, void *data)
{
    auto_buffer Buffer buffer = {0};
    StreamRequest request = {op, .payload =
                                     message_encode(&uplink_request_schema,
                                                    &(UplinkRequest){*execution, body}, &buffer)};
    return chosen ? stream_open(link_channel(chosen), &request, handler, data) : NULL;
}

static void on_gateway_request(Stream *stream, const StreamRequest *request, void *data)
{
    Gateway *gateway = data;
    auto_buffer Buffer buffer = {0};
    Bytes vouched = message_encode(&uplink_request_schema,
                                   &(UplinkRequest){gateway->execution, request->payload}, &buffer);
    if (request->op >= UPLINK_FIRST_OF_NODE || vouched.size > CHANNEL_MAX_PAYLOAD)
        stream_fail(stream, STATUS_DENY, "a gateway may not ask that");
    else if (channel_stream_count(link_channel(gateway->link)) > UPLINK_MAX_OF_GATEWAY)
        stream_fail(stream, STATUS_DISCONNECTED, "the sandbox has too many requests under way");
    else if (!chosen)
        stream_fail(stream, STATUS_DISCONNECTED, "no control plane is connected");
    else
        stream_relay(stream, link_channel(chosen),
                     &(StreamRequest){request->op, .payload = vouched});
}

static void on_gateway_lost(const GError *error, void *data)
{
    g_autofree Gateway *gateway = data;
    link_free(gateway->link);
}

void uplink_serve_gateway(Channel *channel, const Execution *execution)
{
    static const LinkHandler handler = {on_gateway_request, on_gateway_lost};
    Gateway *gateway = g_new(Gateway, 1);
    gateway->execution = *execution;
    gateway->link = tunnel_open(channel, GATEWAY_UPLINK, CHANNEL_CALLEE, &handler, gateway);
    if (!gateway->link)
        g_free(gateway);
}

static bool await_control(gint64 deadline)
{
    LOCK_MUTEX(&mutex);
    while (!connected && g_cond_wait_until(&changed, &mutex, deadline))
        continue;
    return connected && g_get_monotonic_time() < deadline;
}

bool uplink_call(UplinkOp op, const Execution *execution, Bytes body, Buffer *reply, GError **error)
{
    LinkCall call = {op, &uplink_request_schema, &(UplinkRequest){*execution, body},
                     UPLINK_TIMEOUT_MS};
    gint64 deadline = g_get_monotonic_time() + UPLINK_WAIT_MS * G_TIME_SPAN_MILLISECOND;
    while (await_control(deadline)) {
        g_autoptr(GError) fault = NULL;
        if (link_call(&chosen, &call, reply, &fault))
            return true;
        if (error_status(fault) != STATUS_DISCONNECTED) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
    return fail(error, STATUS_UNAVAILABLE, "no control plane is connected");
}
