#include "gateway/egress.h"

#include "base/error.h"
#include "base/log.h"
#include "base/socket.h"
#include "gateway/audit.h"
#include "gateway/connection.h"
#include "gateway/datagram.h"
#include "gateway/policy.h"
#include "gateway/uplink.h"
#include "wire/manager.h"
#include "wire/node.h"

#define ASK_AGAIN_MS 2000

static Listener *listener;
static Timer *asking;

static bool apply(Bytes policy, GError **error)
{
    if (!policy_set(policy, error))
        return false;
    if (!listener) {
        listener = listener_new(GATEWAY_FD_TCP, connection_accept, NULL);
        datagram_start(GATEWAY_FD_UDP);
    }
    return true;
}

static void on_policy(Bytes reply, const GError *fault, void *unused)
{
    static bool logged;
    g_autoptr(GError) error = NULL;
    if (!fault && apply(reply, &error))
        return;
    if (!logged)
        log_warning("has no network policy yet: %s", (fault ? fault : error)->message);
    logged = true;
    timer_start(asking, ASK_AGAIN_MS);
}

static void ask_for_policy(void *unused)
{
    if (!policy_is_known())
        uplink_ask(UPLINK_POLICY, NO_BYTES, on_policy, NULL);
}

static bool configure(Bytes request, GError **error)
{
    GatewayConfiguration configuration;
    if (!message_decode(&gateway_configuration_schema, request, &configuration))
        return fail(error, STATUS_UNSUPPORTED, "the gateway cannot read its configuration");
    if (!policy_set_settings(configuration.settings, error))
        return false;
    if (configuration.has_policy)
        return apply(configuration.policy, error);
    if (!asking)
        timer_start(asking = timer_new(ask_for_policy, NULL), 0);
    return true;
}

void egress_configure(Stream *stream, Bytes request)
{
    g_autoptr(GError) error = NULL;
    configure(request, &error);
    stream_finish(stream, error);
}

static void on_flush_abandoned(Status status, Bytes payload, void *stream)
{
    *(Stream **)stream = NULL;
}

static void on_flushed(void *data)
{
    g_autofree Stream **stream = data;
    if (*stream)
        stream_finish(*stream, NULL);
}

void egress_flush(Stream *stream)
{
    static const StreamHandler handler = {.closed = on_flush_abandoned};
    Stream **waiting = g_memdup2(&stream, sizeof stream);
    stream_set_handler(stream, &handler, waiting);
    audit_flush(on_flushed, waiting);
}
