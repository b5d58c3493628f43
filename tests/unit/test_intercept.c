/* A guest, the interception and a server in one process, with real TLS and HTTP between them. */
#include "gateway/intercept/intercept.h"
#include "http/client.h"
#include "intercept_world.h"

#define TOKEN "token-123"
#define MASKED "*********"
#define TEXTS(literal) ((TextList){literal, sizeof(literal)})

typedef struct {
    const char *name;
    bool guest_http2, server_http2;
} Versions;

typedef struct {
    HttpExchange *exchange;
    GString *body;
    bool ended, failed, drained;
} Call;

static GQueue held; /* of Call: what the server has not answered */
static unsigned server_requests;

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    g_string_append_len(((Call *)data)->body, (const char *)bytes.data, (gssize)bytes.size);
}

static void on_end(HttpExchange *exchange, void *data)
{
    ((Call *)data)->ended = true;
}

static void on_drained(HttpExchange *exchange, void *data)
{
    ((Call *)data)->drained = true;
}

static void on_failed(HttpExchange *exchange, const GError *error, void *data)
{
    ((Call *)data)->failed = true;
}

static Call *call_of(HttpExchange *exchange)
{
    static const HttpHandler handler = {NULL, on_body, on_end, on_drained, on_failed};
    Call *call = g_new(Call, 1);
    *call = (Call){exchange, g_string_new(NULL)};
    http_exchange_set_handler(exchange, &handler, call);
    return call;
}

static void call_free(Call *call)
{
    http_exchange_release(call->exchange);
    g_string_free(call->body, true);
    g_free(call);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Call, call_free)

/* Echoes the key in a header, the body and a trailer, and before it the request's body. */
static void echo(HttpExchange *exchange, Bytes body, const GError *error, void *data)
{
    const char *key = http_header(http_incoming(exchange), "x-key");
    HttpHeader header = {"x-echo", key ? key : "none"};
    HttpHead head = {.status = 200, &header, 1, HTTP_UNKNOWN_LENGTH};
    http_send_head(exchange, &head);
    http_send_body(exchange, body);
    http_send_body(exchange, bytes_of_text(header.value));
    http_send_trailers(exchange, &head);
    http_exchange_release(exchange);
}

static void on_request(HttpExchange *exchange, void *data)
{
    server_requests++;
    if (g_str_has_prefix(http_incoming(exchange)->target, "/hold"))
        g_queue_push_tail(&held, call_of(exchange));
    else
        http_gather_body(exchange, 8 * MIB, echo, NULL);
}

static Call *await_held(void)
{
    RUN_UNTIL(held.head);
    return g_queue_pop_head(&held);
}

static void start_server(const char *name, bool http2)
{
    g_autoptr(Identity) identity = name ? issue(name) : NULL;
    world.server_tls = name ? tls_server_context_for(identity, NULL) : NULL;
    if (name && !http2)
        SSL_CTX_set_alpn_select_cb(world.server_tls, NULL, NULL);
    world.server = http_server_new(-1, &(HttpServerOptions){.request = on_request});
}

static void stop_server(void)
{
    g_clear_pointer(&world.server, http_server_free);
    g_clear_pointer(&world.server_tls, SSL_CTX_free);
}

static void set_injection(Injection injection)
{
    buffer_clear(&world.injections);
    message_list_add(&injection_schema, &injection, &world.injections);
}

static Transport *connect_guest(InterceptKind kind)
{
    Transport *inner, *guest = connect_pair(&inner);
    intercept_serve(inner, &(Destination){HOST, .port = 443}, kind);
    return guest;
}

typedef struct {
    HttpClient *guest;
    const Versions *versions;
} Fixture;

static void set_up(Fixture *fixture, const void *data)
{
    const Versions *versions = fixture->versions = data;
    world.policy = (EgressPolicy){.intercepted = TEXTS(HOST ":443")};
    world.credentials = STATUS_OK;
    world.silent = false;
    world.dials = world.credential_questions = server_requests = 0;
    g_string_truncate(world.audit, 0);
    set_injection((Injection){INJECT_HEADER, "X-Key", TOKEN, .secrets = TEXTS(TOKEN)});
    start_server(HOST, versions->server_http2);
    Transport *transport = tls_transport_connect_http(connect_guest(INTERCEPT_TLS), world.trusting,
                                                      HOST, versions->guest_http2);
    fixture->guest =
        versions->guest_http2 ? http_client_new_http2(transport, true) : http_client_new(transport);
}

/* Once the guest has gone, nothing of its connection may be left. */
static void tear_down(Fixture *fixture, const void *data)
{
    http_client_free(fixture->guest);
    RUN_UNTIL(world.watchers.length == 0);
    g_assert_cmpuint(world.questions, ==, 0);
    stop_server();
    g_queue_clear_full(&held, (GDestroyNotify)call_free);
    run_turn(5);
}

static Call *send_request(Fixture *fixture, HttpHead head, Bytes body)
{
    RUN_UNTIL(http_client_ready(fixture->guest));
    head.host = head.host ? head.host : HOST;
    head.length = (int64_t)body.size;
    Call *call = call_of(http_client_request(fixture->guest, &head, NULL, NULL));
    http_send_body(call->exchange, body);
    http_send_end(call->exchange);
    return call;
}

static Call *get(Fixture *fixture, const char *target)
{
    return send_request(fixture, (HttpHead){"GET", target}, NO_BYTES);
}

/* Takes `taken`. */
static void expect(Call *taken, unsigned status, const char *text)
{
    g_autoptr(Call) call = taken;
    RUN_UNTIL(call->ended || call->failed);
    g_assert_true(call->ended);
    if (!strstr(call->body->str, text))
        g_assert_cmpstr(call->body->str, ==, text);
    g_assert_cmpuint(http_incoming(call->exchange)->status, ==, status);
}

static void set_rule(EgressRule rule)
{
    static Buffer rules;
    buffer_clear(&rules);
    world.policy.rules = message_list_add(&egress_rule_schema, &rule, &rules);
    for (GList *link = world.watchers.head; link; link = link->next) {
        PolicyWatcher *watcher = link->data;
        watcher->changed(watcher->data);
    }
}

static void test_injection_and_masking(Fixture *fixture, const void *data)
{
    g_autofree char *large = g_strnfill(3 * MIB, 'x');
    g_autoptr(Call) call = send_request(fixture, (HttpHead){"POST", "/"}, bytes_of_text(large));
    RUN_UNTIL(call->ended);
    g_assert_cmpstr(call->body->str + 3 * MIB, ==, MASKED);
    g_assert_cmpstr(http_header(http_incoming(call->exchange), "x-echo"), ==, MASKED);
    g_assert_cmpstr(http_header(http_trailers(call->exchange), "x-echo"), ==, MASKED);

    set_injection((Injection){INJECT_HEADER, "X-Key", "rotated"});
    expect(get(fixture, "/again"), 200, "rotated");
    world.policy.intercepted = (TextList){0};
    expect(get(fixture, "/revoked"), 200, "none");
    g_assert_cmpuint(world.dials, ==, 1);
    g_assert_cmpstr(world.audit->str, ==, "+/:default;+/again:default;+/revoked:default;");
}

static void test_login(Fixture *fixture, const void *data)
{
    static const HttpHeader headers[] = {{"content-type", "application/json"},
                                         {"content-encoding", "gzip"}};
    set_injection((Injection){INJECT_FIELD, "pass", TOKEN, "?", TEXTS(TOKEN)});
    Bytes body = bytes_of_text("{\"pass\":\"?\"}");
    g_autofree char *large = g_strnfill(MIB + 1, ' ');
    HttpHead head = {"POST", "/", .headers = headers, 1};
    expect(send_request(fixture, head, body), 200, "{\"pass\":\"" MASKED "\"}");
    expect(send_request(fixture, head, bytes_of_text(large)), 413, "larger than");
    head.header_count = 2;
    expect(send_request(fixture, head, body), 415, "Content-Encoding");
    g_assert_cmpuint(server_requests, ==, 1);
}

static void test_late_login(Fixture *fixture, const void *data)
{
    static const HttpHeader type = {"content-type", "application/json"};
    Bytes body = bytes_of_text("{\"pass\":\"?\"}");
    HttpHead head = {"POST", "/", HOST, .headers = &type, 1, (int64_t)body.size};
    for (int expired = 0; expired < 2; expired++) {
        set_injection((Injection){INJECT_FIELD, "pass", "old", "?"});
        world.credential_questions = 0;
        RUN_UNTIL(http_client_ready(fixture->guest));
        Call *call = call_of(http_client_request(fixture->guest, &head, NULL, NULL));
        http_send_body(call->exchange, BYTES(body.data, 1));
        RUN_UNTIL(world.credential_questions == 1 && world.questions == 0);

        set_injection((Injection){INJECT_FIELD, "pass", "new", "?"});
        world.credentials = expired ? STATUS_FORBIDDEN : STATUS_OK;
        http_send_body(call->exchange, bytes_after(body, 1));
        http_send_end(call->exchange);
        expect(call, expired ? 403 : 200, expired ? "not now" : "{\"pass\":\"new\"}");
    }
    g_assert_cmpuint(server_requests, ==, 1);
}

static void test_refusals(Fixture *fixture, const void *data)
{
    static const HttpHeader override = {"X-HTTP-Method-Override", "delete"};
    set_rule((EgressRule){.name = "careful", .methods = TEXTS("DELETE")});
    expect(send_request(fixture, (HttpHead){"DELETE", "/a"}, NO_BYTES), 403, "\"careful\"");
    expect(send_request(fixture, (HttpHead){"POST", "/b", .headers = &override, 1}, NO_BYTES), 403,
           "\"careful\"");
    g_assert_cmpstr(world.audit->str, ==, "-/a:careful;-/b:careful;");
    expect(send_request(fixture, (HttpHead){"GET", "/", "b.test"}, NO_BYTES), 421, "b.test");
    expect(send_request(fixture, (HttpHead){"GET", "/", HOST ":8"}, NO_BYTES), 421, "port 443");
    expect(send_request(fixture, (HttpHead){"TRACE", "/"}, NO_BYTES), 405, "TRACE");
    g_assert_cmpuint(world.credential_questions, ==, 0);

    static const unsigned statuses[][2] = {
        {STATUS_EXHAUSTED, 429}, {STATUS_FORBIDDEN, 403}, {STATUS_UNAVAILABLE, 503}};
    for (size_t i = 0; i < G_N_ELEMENTS(statuses); i++) {
        world.credentials = statuses[i][0];
        expect(get(fixture, "/"), statuses[i][1], "not now");
    }
    g_assert_cmpuint(server_requests, ==, 0);
    world.credentials = STATUS_OK;
    expect(send_request(fixture, (HttpHead){"GET", "/", "API.test.:443"}, NO_BYTES), 200, MASKED);
}

static void test_bad_servers(Fixture *fixture, const void *data)
{
    stop_server();
    expect(get(fixture, "/"), 502, "cannot reach " HOST ": connection refused");
    start_server("other.test", fixture->versions->server_http2);
    expect(get(fixture, "/"), 502, "hostname mismatch");
    g_assert_cmpuint(world.credential_questions + server_requests, ==, 0);
}

/* Only a request that is safe to repeat is sent again. */
static void test_lost_connections(Fixture *fixture, const void *data)
{
    expect(get(fixture, "/"), 200, MASKED);
    Call *repeated = get(fixture, "/hold");
    call_free(await_held());
    g_autoptr(Call) again = await_held();
    http_send_head(again->exchange, &(HttpHead){.status = 204});
    http_send_end(again->exchange);
    expect(repeated, 204, "");

    Call *once = send_request(fixture, (HttpHead){"POST", "/hold"}, NO_BYTES);
    call_free(await_held());
    expect(once, 502, "gave no answer");

    g_autoptr(Call) cut = get(fixture, "/hold");
    Call *serving = await_held();
    http_send_head(serving->exchange, &(HttpHead){.status = 200, .length = HTTP_UNKNOWN_LENGTH});
    http_send_body(serving->exchange, bytes_of_text("a token-1"));
    RUN_UNTIL(cut->body->len > 0);
    call_free(serving);
    RUN_UNTIL(cut->failed);
    g_assert_false(cut->ended);
    g_assert_cmpstr(cut->body->str, ==, "a ");
}

static void test_slow_guest_and_new_rule(Fixture *fixture, const void *data)
{
    g_autofree void *piece = g_malloc0(64 * KIB);
    g_autoptr(Call) call = get(fixture, "/hold"), serving = await_held();
    http_set_reading(call->exchange, false);
    http_send_head(serving->exchange, &(HttpHead){.status = 200, .length = HTTP_UNKNOWN_LENGTH});
    size_t sent = 0;
    for (int idle_turns = 0; idle_turns < 50; idle_turns++, run_turn(1))
        for (; !http_congested(serving->exchange); sent += 64 * KIB, idle_turns = 0) {
            http_send_body(serving->exchange, BYTES(piece, 64 * KIB));
            g_assert_cmpuint(sent, <, 8 * MIB);
        }
    http_set_reading(call->exchange, true);
    RUN_UNTIL(call->body->len == sent);

    set_rule((EgressRule){.name = "late", .paths = TEXTS("/hold")});
    RUN_UNTIL(call->failed && serving->failed);
    g_assert_false(call->ended);
    g_assert_cmpstr(world.audit->str, ==, "+/hold:default;-/hold:late;");
}

static void test_guest_gives_up(Fixture *fixture, const void *data)
{
    expect(get(fixture, "/"), 200, MASKED);
    world.silent = true;
    Call *call = get(fixture, "/");
    RUN_UNTIL(world.questions == 1);
    call_free(call);
    RUN_UNTIL(world.questions == 0);
    g_assert_cmpuint(server_requests, ==, 1);
}

static void test_many_streams(Fixture *fixture, const void *data)
{
    Call *calls[100];
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++)
        calls[i] = get(fixture, i < 10 ? "/hold" : "/");
    for (size_t i = 10; i < G_N_ELEMENTS(calls); i++)
        expect(calls[i], 200, MASKED);
    g_assert_cmpuint(world.dials, <=, fixture->versions->server_http2 ? 1 : 32);
    RUN_UNTIL(held.length == 10);
    for (size_t i = 0; i < 10; i++)
        call_free(calls[i]);
    for (GList *link = held.head; link; link = link->next)
        RUN_UNTIL(((Call *)link->data)->failed);
}

static void on_cleartext(Bytes bytes, void *data)
{
    on_body(NULL, bytes, data);
}

static void on_cleartext_end(const GError *error, void *data)
{
    on_end(NULL, data);
}

static void test_cleartext(Fixture *fixture, const void *data)
{
    static const TransportHandler handler = {.received = on_cleartext, .ended = on_cleartext_end};
    stop_server();
    start_server(NULL, false);
    g_autoptr(GString) answer = g_string_new(NULL);
    Call call = {.body = answer};
    Transport *guest = connect_guest(INTERCEPT_CLEARTEXT);
    transport_start(guest, &handler, &call);
    transport_write(guest, bytes_of_text("GET / HTTP/1.1\r\nHost: " HOST "\r\n\r\n"));
    transport_shutdown(guest);
    RUN_UNTIL(call.ended);
    transport_close(guest);
    g_assert_true(g_str_has_suffix(answer->str, "none\r\n0\r\nx-echo: none\r\n\r\n"));
    g_assert_cmpuint(world.credential_questions, ==, 0);
}

static void quote_request(Bytes request, void *proxy)
{
    transport_write(proxy, bytes_of_text("HTTP/1.1 503 No\r\n\r\n"));
    transport_write(proxy, request);
    transport_close(proxy);
}

static void test_proxy_login_is_masked(Fixture *fixture, const void *data)
{
    static const TransportHandler handler = {.received = quote_request};
    Transport *inner, *proxy = connect_pair(&world.proxy);
    transport_start(proxy, &handler, proxy);
    Fixture plain = {http_client_new(connect_pair(&inner))};
    intercept_serve(inner, &(Destination){HOST, .port = 80, .forwarded = true},
                    INTERCEPT_CLEARTEXT);
    expect(get(&plain, "/"), 503, "Basic ************\r\n");
    http_client_free(plain.guest);
}

int main(int argc, char **argv)
{
    static const Versions versions[] = {{"1-to-1"}, {"2-to-1", true}, {"2-to-2", true, true}};
    static const struct {
        const char *name;
        void (*run)(Fixture *fixture, const void *data);
    } tests[] = {
        {"injection-and-masking", test_injection_and_masking},
        {"login", test_login},
        {"late-login", test_late_login},
        {"refusals", test_refusals},
        {"bad-servers", test_bad_servers},
        {"lost-connections", test_lost_connections},
        {"slow-guest-and-new-rule", test_slow_guest_and_new_rule},
        {"guest-gives-up", test_guest_gives_up},
        {"many-streams", test_many_streams},
    };
    g_test_init(&argc, &argv, NULL);
    loop_init();
    world_start();
    for (size_t i = 0; i < G_N_ELEMENTS(tests); i++) {
        for (size_t k = tests[i].run == test_many_streams; k < G_N_ELEMENTS(versions); k++) {
            g_autofree char *path = g_strdup_printf("/%s/%s", tests[i].name, versions[k].name);
            g_test_add(path, Fixture, &versions[k], set_up, tests[i].run, tear_down);
        }
    }
    g_test_add("/cleartext", Fixture, versions, set_up, test_cleartext, tear_down);
    g_test_add("/proxy-login-is-masked", Fixture, versions, set_up, test_proxy_login_is_masked,
               tear_down);
    return g_test_run();
}
