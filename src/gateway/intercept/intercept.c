/*
 * Each connection gets an HTTP server of its own, behind TLS once a certificate for its name is at
 * hand. It lasts until the guest has gone and its last request is over.
 */
#include "gateway/intercept/intercept.h"

#include "base/error.h"
#include "gateway/audit.h"
#include "gateway/intercept/leaf.h"
#include "gateway/intercept/request.h"
#include "gateway/policy.h"
#include "gateway/uplink.h"
#include "http/server.h"

typedef struct {
    Origin origin;
    PolicyWatcher watcher;
    HttpServer *server;
    bool disconnected;

    /* Until the server takes over. */
    Transport *guest;
    Question *question;
} Interception;

static void interception_free(Interception *self)
{
    policy_unwatch(&self->watcher);
    requests_break_off(&self->origin);
    http_server_free(self->server);
    g_clear_pointer(&self->origin.upstream, upstream_free);
    deferred_cancel(&self->origin.request_ended);
    g_clear_pointer(&self->guest, transport_abort);
    g_clear_pointer(&self->question, question_cancel);
    g_free(self);
}

static void deny(Interception *self, const char *reason)
{
    audit_record(&self->origin.destination, EGRESS_TCP, false, reason, NULL, NULL);
    interception_free(self);
}

static void end_if_over(void *data)
{
    Interception *self = data;
    if (self->disconnected && !self->origin.requests.head)
        interception_free(self);
}

static void on_disconnected(void *data)
{
    Interception *self = data;
    self->disconnected = true;
    deferred_schedule(&self->origin.request_ended);
}

static void on_policy_changed(void *data)
{
    Interception *self = data;
    if (self->origin.upstream) {
        requests_judge_again(&self->origin);
        upstream_retire(self->origin.upstream); /* the proxy may be another now */
    }
}

static void on_request(HttpExchange *exchange, void *data)
{
    Origin *origin = &((Interception *)data)->origin;
    if (!origin->upstream)
        origin->upstream = upstream_new(&origin->destination, origin->name, origin->tls,
                                        http_over_http2(exchange));
    request_serve(origin, exchange);
}

/* `context` is NULL for cleartext. */
static void serve(Interception *self, SSL_CTX *context)
{
    Transport *guest = g_steal_pointer(&self->guest);
    self->server = http_server_new(-1, &(HttpServerOptions){.request = on_request,
                                                            .disconnected = on_disconnected,
                                                            .data = self,
                                                            .answers_half_closed = !context});
    http_server_adopt(self->server, context ? tls_transport_accept(guest, context) : guest);
}

static void on_certificate(Bytes reply, const GError *ask_error, void *data)
{
    Interception *self = data;
    g_autoptr(GError) error = NULL;
    self->question = NULL;
    SSL_CTX *context = ask_error ? NULL : leaf_add(self->origin.name, reply, &error);
    if (context)
        serve(self, context);
    else
        deny(self, (ask_error ? ask_error : error)->message);
}

static void on_early_end(const GError *error, void *data)
{
    interception_free(data);
}

static void ask_for_certificate(Interception *self, const char *address)
{
    static const TransportHandler handler = {.ended = on_early_end};
    transport_start(self->guest, &handler, self);
    transport_set_reading(self->guest, false);

    const Origin *origin = &self->origin;
    EgressTarget target = {origin->destination.host, origin->destination.port, .address = address,
                           .by_address = origin->by_address};
    auto_buffer Buffer body = {0};
    self->question =
        uplink_ask(UPLINK_CERTIFICATE, message_encode(&egress_target_schema, &target, &body),
                   on_certificate, self);
}

void intercept_serve(Transport *guest, const Destination *destination, InterceptKind kind)
{
    bool tls = kind != INTERCEPT_CLEARTEXT;
    bool by_address = kind == INTERCEPT_TLS_TO_ADDRESS || !*destination->host;
    Interception *self = g_new(Interception, 1);
    *self = (Interception){
        {*destination, .tls = tls, .by_address = by_address, .request_ended = {end_if_over, self}},
        {on_policy_changed, self},
        .guest = guest};
    IpText address = ip_text(destination->address);
    g_strlcpy(self->origin.name, by_address ? address.text : destination->host, HOST_SIZE);
    policy_watch(&self->watcher);

    SSL_CTX *context = tls ? leaf_find(self->origin.name) : NULL;
    if (tls && !context)
        ask_for_certificate(self, address.text);
    else
        serve(self, context);
}
