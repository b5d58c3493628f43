/*
 * Puts the sandbox API between a real HTTP client and a guest that the test plays. It defines the
 * routes, tokens and guest calls of the control plane, so only one file of a program may include
 * it.
 */
#pragma once

#include "base/error.h"
#include "control/control.h"
#include "control/e2b/envd.h"
#include "control/guest_call.h"
#include "control/token.h"
#include "http/client.h"
#include "http/server.h"
#include "turns.h"

#define SANDBOX "running"
#define TOKEN "token-of-" SANDBOX

struct GuestCall {
    GuestOp op;
    Buffer request;
    const GuestCallHandler *handler;
    void *data;
    Buffer received;
    bool ended, writable, reading, gone, cancelled;
};

/* One request and its response. */
static struct {
    HttpServer *server;
    Fake *server_end, *client_end;
    HttpExchange *exchange;
    GPtrArray *calls;
    unsigned status;
    GString *body;
    bool ended, broken;
} trial;

Control control;

Route *route_ref(Route *route)
{
    return g_rc_box_acquire(route);
}

void route_unref(Route *route)
{
    g_rc_box_release(route);
}

void route_resolve(const char *sandbox, RouteCallback done, void *data)
{
    g_autoptr(Route) route = g_rc_box_new0(Route);
    g_autoptr(GError) error = NULL;
    g_strlcpy(route->execution.sandbox, sandbox, NAME_SIZE);
    if (!g_str_equal(sandbox, SANDBOX))
        fail(&error, STATUS_NO_SANDBOX, "gone");
    done(error ? NULL : route, error, data);
}

GPtrArray *route_list_running(GError **error)
{
    GPtrArray *running = g_ptr_array_new();
    g_ptr_array_add(running, "other");
    g_ptr_array_add(running, SANDBOX);
    return running;
}

Token token_for(TokenKind kind, const char *sandbox)
{
    Token token;
    g_snprintf(token.text, sizeof token.text, "token-of-%s", sandbox);
    return token;
}

bool token_matches(TokenKind kind, const char *sandbox, const char *given)
{
    Token token = token_for(kind, sandbox);
    return g_strcmp0(token.text, given) == 0;
}

GuestCall *guest_call_start(Route *route, GuestOp op, const void *request,
                            const GuestCallHandler *handler, void *data)
{
    GuestCall *call = g_new(GuestCall, 1);
    *call = (GuestCall){op, .handler = handler, .data = data, .writable = true, .reading = true};
    if (request)
        message_encode(guest_op_info(op)->request, request, &call->request);
    g_ptr_array_add(trial.calls, call);
    return call;
}

void guest_call_send(GuestCall *call, GuestTag tag, Bytes payload)
{
    g_assert_false(call->gone || call->ended);
    call->ended = tag == TAG_END;
    buffer_append(&call->received, payload);
}

bool guest_call_writable(const GuestCall *call)
{
    return call->writable;
}

void guest_call_set_reading(GuestCall *call, bool reading)
{
    g_assert_false(call->gone);
    call->reading = reading;
}

void guest_call_cancel(GuestCall *call)
{
    g_assert_false(call->gone);
    call->gone = call->cancelled = true;
}

static inline bool pass_bytes(Fake *from, Fake *to)
{
    size_t size = to->reading && !to->closed ? MIN(from->written->len, 256 * KIB) : 0;
    fake_feed(to, BYTES(from->written->str, size));
    g_string_erase(from->written, 0, (gssize)size);
    return size > 0;
}

/* Runs until nothing more happens without the test. */
static inline void settle(void)
{
    do
        run_turn(0);
    while (pass_bytes(trial.server_end, trial.client_end) ||
           pass_bytes(trial.client_end, trial.server_end));
    if (trial.server_end->closed && !trial.ended)
        trial.broken = true;
}

static inline void on_trial_head(HttpExchange *exchange, const HttpHead *head, void *data)
{
    trial.status = head->status;
}

static inline void on_trial_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    g_string_append_len(trial.body, (const char *)bytes.data, (gssize)bytes.size);
}

static inline void on_trial_end(HttpExchange *exchange, void *data)
{
    trial.ended = true;
}

static inline void on_trial_request(HttpExchange *exchange, void *data)
{
    envd_serve(exchange, http_header(http_incoming(exchange), "sandbox"));
}

/* Also checks that nothing outlives its client. */
static inline void trial_finish(void)
{
    if (!trial.server)
        return;
    http_exchange_release(trial.exchange);
    http_server_free(trial.server);
    run_turn(0);
    for (unsigned i = 0; i < trial.calls->len; i++) {
        GuestCall *call = trial.calls->pdata[i];
        g_assert_true(call->gone);
        buffer_clear(&call->request);
        buffer_clear(&call->received);
    }
    g_ptr_array_unref(trial.calls);
    g_string_free(trial.body, true);
    fake_free(trial.server_end);
    fake_free(trial.client_end);
    memset(&trial, 0, sizeof trial);
}

#define HEADERS(...) ((HttpHeader[]){__VA_ARGS__, {0}})
#define ACCESS                  \
    {"sandbox", SANDBOX},       \
    {                           \
        "x-access-token", TOKEN \
    }

/* Finishes the trial before, and sends a head. `headers` ends with a NULL name. */
static inline void trial_begin(const char *method, const char *target, const HttpHeader *headers)
{
    static const HttpHandler handler = {on_trial_head, on_trial_body, on_trial_end};
    trial_finish();
    trial.server = http_server_new(-1, &(HttpServerOptions){.request = on_trial_request});
    trial.server_end = fake_new();
    trial.client_end = fake_new();
    trial.calls = g_ptr_array_new_with_free_func(g_free);
    trial.body = g_string_new(NULL);
    http_server_adopt(trial.server, &trial.server_end->transport);

    HttpHead head = {method, target, "host", .headers = headers, .length = HTTP_UNKNOWN_LENGTH};
    while (headers[head.header_count].name)
        head.header_count++;
    g_autoptr(HttpClient) client = http_client_new(&trial.client_end->transport);
    trial.exchange = http_client_request(client, &head, &handler, NULL);
}

static inline void trial_request(const char *method, const char *target, const HttpHeader *headers,
                                 Bytes body)
{
    trial_begin(method, target, headers);
    http_send_body(trial.exchange, body);
    http_send_end(trial.exchange);
    settle();
}

static inline void trial_congest(bool congested)
{
    Transport *transport = &trial.server_end->transport;
    trial.server_end->congested = congested;
    if (!congested)
        transport->handler->drained(transport->data);
    settle();
}

static inline const char *trial_header(const char *name)
{
    return http_header(http_incoming(trial.exchange), name);
}

/* The call, and its request unless that is NULL. */
static inline GuestCall *guest_expect(unsigned index, GuestOp op, void *request)
{
    g_assert_cmpuint(index, <, trial.calls->len);
    GuestCall *call = trial.calls->pdata[index];
    g_assert_cmpint(call->op, ==, op);
    if (request)
        g_assert_true(
            message_decode(guest_op_info(op)->request, buffer_bytes(&call->request), request));
    return call;
}

/* Valid until the next time. */
static inline Bytes encoded(const Schema *schema, const void *message)
{
    static Buffer buffer;
    buffer_clear(&buffer);
    return message_encode(schema, message, &buffer);
}

static inline void guest_say(GuestCall *call, GuestTag tag, Bytes payload)
{
    g_assert_false(call->gone);
    call->handler->message(tag, payload, call->data);
    settle();
}

static inline void guest_close(GuestCall *call, Status status, Bytes reply)
{
    g_autoptr(GError) error = NULL;
    if (status != STATUS_OK)
        fail(&error, status, "as scripted");
    g_assert_false(call->gone);
    call->gone = true;
    call->handler->closed(reply, error, call->data);
    settle();
}

static inline bool body_holds(const char *text)
{
    if (memmem(trial.body->str, trial.body->len, text, strlen(text)))
        return true;
    g_autofree char *body = g_utf8_make_valid(trial.body->str, (gssize)trial.body->len);
    g_test_message("the body is: %s", body);
    return false;
}

#define EXPECT(wanted_status, text)                        \
    do {                                                   \
        g_assert_true(body_holds(text));                   \
        g_assert_cmpuint(trial.status, ==, wanted_status); \
        g_assert_true(trial.ended);                        \
    } while (0)
