#include "base/error.h"
#include "http/client.h"
#include "http/server.h"
#include "turns.h"

#define GET(path) "GET " path " HTTP/1.1\r\nHost: h\r\n"
#define POST(path) "POST " path " HTTP/1.1\r\nHost: h\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define SWITCHING "HTTP/1.1 101 Switching Protocols\r\n"
#define ANSWER(length, body) OK "Content-Length: " #length "\r\n\r\n" body

static GString *events;
static HttpExchange *kept;

static void note_headers(GString *text, const HttpHead *head)
{
    for (size_t i = 0; i < head->header_count; i++)
        g_string_append_printf(text, "[%s=%s]", head->headers[i].name, head->headers[i].value);
}

static void note_head(HttpExchange *exchange, const HttpHead *head, void *data)
{
    g_string_append_printf(events, "%u ", head->status);
    note_headers(events, head);
}

static void note_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    g_string_append_len(events, (const char *)bytes.data, (gssize)bytes.size);
}

static void note_end(HttpExchange *exchange, void *data)
{
    g_string_append(events, "<end>");
}

static void note_drained(HttpExchange *exchange, void *data)
{
    g_string_append(events, "<drained>");
}

static void note_failed(HttpExchange *exchange, const GError *error, void *data)
{
    g_string_append(events, "<failed>");
}

static const HttpHandler noting = {note_head, note_body, note_end, note_drained, note_failed};

static void echo(HttpExchange *exchange, Bytes body, const GError *error, void *data)
{
    g_autoptr(GString) text = g_string_new_len((const char *)body.data, (gssize)body.size);
    note_headers(text, http_incoming(exchange));
    http_respond(exchange, error ? 413 : 200, NULL, BYTES(text->str, text->len));
}

static void on_request(HttpExchange *exchange, void *data)
{
    const char *target = http_incoming(exchange)->target;
    if (g_str_equal(target, "/keep")) {
        kept = exchange;
        http_exchange_set_handler(exchange, &noting, NULL);
    } else if (g_str_equal(target, "/early")) {
        http_respond(exchange, 204, NULL, bytes_of_text("dropped"));
    } else {
        http_gather_body(exchange, 16, echo, NULL);
    }
}

typedef struct {
    HttpServer *server;
    Fake *fake;
} Served;

static Served serve_with(HttpServerOptions options)
{
    options.request = on_request;
    Served served = {http_server_new(-1, &options), fake_new()};
    http_server_adopt(served.server, &served.fake->transport);
    g_string_truncate(events, 0);
    return served;
}

static Served serve(const char *input)
{
    Served served = serve_with((HttpServerOptions){0});
    fake_feed(served.fake, bytes_of_text(input));
    return served;
}

static void served_clear(Served *served)
{
    http_server_free(served->server);
    g_clear_pointer(&kept, http_exchange_release);
    run_turn(0);
    fake_free(served->fake);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Served, served_clear)

/* In two pieces, or with `split` at the end, byte by byte. */
static void feed_split(Fake *fake, const char *text, size_t split)
{
    size_t size = strlen(text);
    if (split < size) {
        fake_feed(fake, BYTES(text, split));
        fake_feed(fake, BYTES(text + split, size - split));
    }
    for (size_t i = 0; split == size && i < size; i++)
        fake_feed(fake, BYTES(text + i, 1));
}

static const struct {
    const char *input, *output;
    bool closes;
} requests[] = {
    {GET("/") "X-A:  b c \r\nEmpty:\r\nZ: 1\r\n\r\n", ANSWER(22, "[x-a=b c][empty=][z=1]")},
    {GET("/") "X: 1\r\nConnection: x, Y\r\nY: 2\r\nTE: trailers\r\n\r\n", ANSWER(0, "")},
    {POST("/") "Content-Length: 2\r\n\r\nab" POST("/") CHUNKED
     "1;x=y\r\nc\r\n2\r\nde\r\n0\r\nT: 1\r\n\r\n" GET("/") "\r\n",
     ANSWER(2, "ab") ANSWER(3, "cde") ANSWER(0, "")},
    {"HEAD / HTTP/1.1\r\nHost: h\r\nA: b\r\n\r\n" GET("/") "\r\n", ANSWER(5, "") ANSWER(0, "")},
    {POST("/early") CHUNKED "1\r\na\r\n0\r\n\r\n" GET("/") "\r\n",
     "HTTP/1.1 204 OK\r\n\r\n" ANSWER(0, "")},
    {GET("/") UPGRADE GET("/") "\r\n", ANSWER(0, "") ANSWER(0, "")},
    {GET("/") "Connection: close\r\n\r\n" GET("/") "\r\n",
     OK "Content-Length: 0\r\nConnection: close\r\n\r\n", true},
    {"GET / HTTP/1.0\r\n\r\n", OK "Content-Length: 0\r\nConnection: close\r\n\r\n", true},
    {POST("/") "Expect: 100-continue\r\nContent-Length: 17\r\n\r\n",
     "HTTP/1.1 413 Client Error\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", true},
    {POST("/") "Expect: 100-continue\r\nContent-Length: 1\r\n\r\na",
     "HTTP/1.1 100 Continue\r\n\r\n" ANSWER(1, "a")},
};

static void test_requests(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(requests); i++) {
        for (size_t split = 0; split <= strlen(requests[i].input); split++) {
            g_auto(Served) served = serve("");
            feed_split(served.fake, requests[i].input, split);
            g_assert_cmpstr(served.fake->written->str, ==, requests[i].output);
            g_assert_cmpint(served.fake->closed, ==, requests[i].closes);
        }
    }
}

static void assert_refused(const Fake *fake, unsigned status)
{
    g_autofree char *start = g_strndup(fake->written->str, strlen("HTTP/1.1 000"));
    g_autofree char *expected = g_strdup_printf("HTTP/1.1 %u", status);
    g_assert_cmpstr(start, ==, expected);
    g_assert_true(fake->closed && !fake->aborted);
}

static void test_refusals(void)
{
    static const struct {
        const char *input;
        unsigned status;
    } cases[] = {
        {"nonsense\r\n", 400},
        {"GET / HTTP/1.1\r\n\r\n", 400},
        {"GET / HTTP/1.1\nHost: h\n\n", 400},
        {"GET / HTTP/2.0\r\nHost: h\r\n\r\n", 400},
        {"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", 400},
        {GET("http://other/") "\r\n", 400},
        {GET("/") "Host: h\r\n\r\n", 400},
        {GET("/") "A: b\r\n c\r\n\r\n", 400},
        {GET("/") "A : b\r\n\r\n", 400},
        {GET("/") ": b\r\n\r\n", 400},
        {GET("/") "A: b\rC: d\r\n\r\n", 400},
        {POST("/") "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
        {POST("/") "Content-Length: -1\r\n\r\n", 400},
        {POST("/") "Content-Length: 9223372036854775808\r\n\r\n", 400},
        {POST("/") "Content-Length: 1\r\n" CHUNKED, 400},
        {POST("/") "Transfer-Encoding: gzip, chunked\r\n\r\n", 501},
        {POST("/") CHUNKED "zz\r\n", 400},
        {POST("/") CHUNKED "1\r\nabc0\r\n\r\n", 400},
        {"CONNECT h:1 HTTP/1.1\r\nHost: h\r\n\r\n", 501},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_test_message("case %zu", i);
        for (size_t split = 0; split <= strlen(cases[i].input); split++) {
            g_auto(Served) served = serve("");
            feed_split(served.fake, cases[i].input, split);
            assert_refused(served.fake, cases[i].status);
        }
    }

    static const char *const endless[] = {GET("/") "A: ", "GET /", POST("/") CHUNKED "1;"};
    g_autofree char *filler = g_strnfill(HTTP_MAX_HEAD_SIZE, 'a');
    for (size_t i = 0; i < G_N_ELEMENTS(endless); i++) {
        g_auto(Served) served = serve(endless[i]);
        fake_feed(served.fake, bytes_of_text(filler));
        assert_refused(served.fake, 431);
    }
}

static void test_limits(void)
{
    g_auto(Served) slow = serve_with((HttpServerOptions){.head_timeout_ms = 5});
    fake_feed(slow.fake, bytes_of_text(GET("/")));
    RUN_UNTIL(slow.fake->closed);
    assert_refused(slow.fake, 408);

    g_auto(Served) idle =
        serve_with((HttpServerOptions){.idle_timeout_ms = 5, .max_connections = 1});
    g_autoptr(Fake) extra = fake_new();
    http_server_adopt(idle.server, &extra->transport);
    g_assert_true(extra->aborted);
    fake_feed(idle.fake, bytes_of_text(GET("/keep") "\r\n"));
    run_turn(20);
    g_assert_false(idle.fake->closed);
    http_respond(g_steal_pointer(&kept), 200, NULL, NO_BYTES);
    RUN_UNTIL(idle.fake->closed);
    g_assert_cmpstr(idle.fake->written->str, ==, ANSWER(0, ""));
}

static void test_flow_control(void)
{
    g_auto(Served) served = serve(POST("/keep") CHUNKED);
    Fake *fake = served.fake;
    http_set_reading(kept, false);
    fake_feed(fake, bytes_of_text("1\r\na\r\n"));
    g_assert_false(fake->reading);
    g_assert_cmpstr(events->str, ==, "");
    http_set_reading(kept, true);
    run_turn(0);
    g_assert_true(fake->reading);

    fake->congested = true;
    http_send_head(kept, &(HttpHead){.status = 200, .length = HTTP_UNKNOWN_LENGTH});
    http_send_body(kept, bytes_of_text("x"));
    run_turn(0);
    g_assert_true(http_congested(kept));
    fake->congested = false;
    fake->transport.handler->drained(fake->transport.data);
    g_assert_false(http_congested(kept));

    http_set_reading(kept, false);
    fake_feed(fake, bytes_of_text("1\r\nb\r\n"));
    fake->transport.handler->hung_up(fake->transport.data);
    run_turn(0);
    g_assert_cmpstr(events->str, ==, "a<drained><failed>");
    g_assert_cmpstr(fake->written->str, ==, OK CHUNKED "1\r\nx\r\n");
}

static void test_pipelining_waits(void)
{
    g_auto(Served) served = serve(GET("/keep") "\r\n" GET("/") "\r\n");
    g_assert_false(served.fake->reading);
    served.fake->congested = true;
    http_respond(g_steal_pointer(&kept), 200, NULL, bytes_of_text("1"));
    run_turn(0);
    g_assert_cmpstr(served.fake->written->str, ==, ANSWER(1, "1"));
    served.fake->congested = false;
    served.fake->transport.handler->drained(served.fake->transport.data);
    run_turn(0);
    g_assert_cmpstr(served.fake->written->str, ==, ANSWER(1, "1") ANSWER(0, ""));
}

static void test_server_upgrade(void)
{
    g_auto(Served) served = serve(GET("/keep") UPGRADE "early");
    g_assert_cmpstr(events->str, ==, "");
    http_send_head(kept, &(HttpHead){.status = 101, .upgrade = http_incoming(kept)->upgrade});
    run_turn(0);
    fake_feed_end(served.fake);
    g_assert_cmpstr(events->str, ==, "early<end>");
    g_assert_false(served.fake->closed);
    http_send_body(kept, bytes_of_text("late"));
    http_send_end(kept);
    g_assert_cmpstr(served.fake->written->str, ==, SWITCHING UPGRADE "late");
    g_assert_true(served.fake->closed && !served.fake->aborted);
}

static void test_invalid_output(void)
{
    static const HttpHeader headers[] = {
        {"a", "b\r\nc: d"}, {"a\r\nb", "c"}, {"", "a"}, {"Content-Length", "1"}};
    for (size_t i = 0; i < G_N_ELEMENTS(headers); i++) {
        g_auto(Served) served = serve(GET("/keep") "\r\n");
        http_send_head(kept, &(HttpHead){.status = 200, .headers = &headers[i], .header_count = 1});
        run_turn(0);
        g_assert_cmpstr(events->str, ==, "<end><failed>");
        g_assert_cmpstr(served.fake->written->str, ==, "");
    }
    for (size_t size = 1; size <= 3; size += 2) {
        g_auto(Served) served = serve(GET("/keep") "\r\n");
        http_send_head(kept, &(HttpHead){.status = 200, .length = 2});
        http_send_body(kept, BYTES("abc", size));
        http_send_end(kept);
        run_turn(0);
        g_assert_cmpstr(events->str, ==, "<end><failed>");
        g_assert_true(served.fake->closed);
    }
}

static HttpExchange *ask(HttpClient *client, const char *method, const char *upgrade)
{
    g_string_truncate(events, 0);
    HttpExchange *exchange = http_client_request(
        client, &(HttpHead){.method = method, .target = "/", .host = "h", .upgrade = upgrade},
        &noting, NULL);
    http_send_end(exchange);
    return exchange;
}

static const struct {
    const char *method, *input, *events;
    bool reusable;
} responses[] = {
    {"GET", OK "A: b\r\nContent-Length: 2\r\n\r\nab", "200 [a=b]ab<end>", true},
    {"GET", OK CHUNKED "1\r\na\r\n0\r\n\r\n", "200 a<end>", true},
    {"GET", "HTTP/1.1 103 Hints\r\nA: b\r\n\r\n" ANSWER(0, ""), "200 <end>", true},
    {"HEAD", ANSWER(5, ""), "200 <end>", true},
    {"GET", "HTTP/1.1 304 x\r\nContent-Length: 5\r\n\r\n", "304 <end>", true},
    {"GET", "HTTP/1.1 204\r\n\r\n", "204 <end>", true},
    {"GET", "HTTP/1.0 200 OK\r\n\r\nrest", "200 rest<end>"},
    {"GET", ANSWER(1, "a") ANSWER(1, "b"), "200 a<end>"},
    {"GET", ANSWER(3, "a"), "200 a<failed>"},
    {"GET", OK CHUNKED "1\r\na\r\n", "200 a<failed>"},
    {"GET", OK "Content-Length: 1\r\n" CHUNKED, "<failed>"},
    {"GET", OK "A: b\r\n\tc\r\n\r\n", "<failed>"},
    {"GET", "HTTP/1.1 099 x\r\n\r\n", "<failed>"},
    {"GET", SWITCHING UPGRADE, "<failed>"},
};

static void test_responses(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(responses); i++) {
        for (size_t split = 0; split <= strlen(responses[i].input); split++) {
            g_autoptr(Fake) fake = fake_new();
            g_autoptr(HttpClient) client = http_client_new(&fake->transport);
            HttpExchange *exchange = ask(client, responses[i].method, NULL);
            feed_split(fake, responses[i].input, split);
            g_assert_cmpint(http_client_ready(client), ==, responses[i].reusable);
            fake_feed_end(fake);
            g_assert_cmpstr(events->str, ==, responses[i].events);
            g_assert_false(http_client_ready(client));
            http_exchange_release(exchange);
        }
    }
}

static void test_client_upgrade(void)
{
    g_autoptr(Fake) fake = fake_new();
    g_autoptr(HttpClient) client = http_client_new(&fake->transport);
    HttpExchange *exchange = ask(client, "GET", "websocket");
    fake_feed(fake, bytes_of_text(SWITCHING UPGRADE "a"));
    http_send_body(exchange, bytes_of_text("x"));
    http_send_end(exchange);
    g_assert_true(fake->shut);
    fake_feed(fake, bytes_of_text("b"));
    fake_feed_end(fake);
    g_assert_cmpstr(fake->written->str, ==, GET("/") UPGRADE "x");
    g_assert_cmpstr(events->str, ==, "101 ab<end>");
    http_exchange_release(exchange);
}

static void test_early_response_outlives_connection(void)
{
    g_autoptr(Fake) fake = fake_new();
    g_autoptr(HttpClient) client = http_client_new(&fake->transport);
    g_string_truncate(events, 0);
    HttpExchange *exchange = http_client_request(
        client, &(HttpHead){"POST", "/", "h", .length = HTTP_UNKNOWN_LENGTH}, &noting, NULL);
    http_set_reading(exchange, false);
    fake_feed(fake, bytes_of_text(ANSWER(2, "no")));
    fake_feed_end(fake);
    http_set_reading(exchange, true);
    run_turn(0);
    g_assert_cmpstr(events->str, ==, "200 no<end><failed>");
    http_exchange_release(exchange);
}

/* Whatever the input, the outcome must not depend on how it was cut. */
static void test_mutations(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < 3000; i++) {
        g_autoptr(GString) text =
            mutate(random, bytes_of_text(requests[i % G_N_ELEMENTS(requests)].input));
        size_t split = (size_t)g_rand_int_range(random, 0, (int)text->len);
        g_auto(Served) whole = serve("");
        g_auto(Served) cut = serve("");
        fake_feed(whole.fake, BYTES(text->str, text->len));
        fake_feed(cut.fake, BYTES(text->str, split));
        fake_feed(cut.fake, BYTES(text->str + split, text->len - split));
        g_assert_cmpint(whole.fake->closed, ==, cut.fake->closed);
        if (!whole.fake->closed)
            g_assert_cmpstr(whole.fake->written->str, ==, cut.fake->written->str);
    }
    for (size_t i = 0; i < 3000; i++) {
        g_autoptr(GString) text =
            mutate(random, bytes_of_text(responses[i % G_N_ELEMENTS(responses)].input));
        g_autoptr(Fake) fake = fake_new();
        g_autoptr(HttpClient) client = http_client_new(&fake->transport);
        HttpExchange *exchange = ask(client, "GET", NULL);
        fake_feed(fake, BYTES(text->str, text->len));
        fake_feed_end(fake);
        g_assert_cmpint(events->str[events->len - 1], ==, '>');
        http_exchange_release(exchange);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    events = g_string_new(NULL);
    g_test_add_func("/http1/requests", test_requests);
    g_test_add_func("/http1/refusals", test_refusals);
    g_test_add_func("/http1/limits", test_limits);
    g_test_add_func("/http1/flow-control", test_flow_control);
    g_test_add_func("/http1/pipelining-waits", test_pipelining_waits);
    g_test_add_func("/http1/server-upgrade", test_server_upgrade);
    g_test_add_func("/http1/invalid-output", test_invalid_output);
    g_test_add_func("/http1/responses", test_responses);
    g_test_add_func("/http1/client-upgrade", test_client_upgrade);
    g_test_add_func("/http1/early-response", test_early_response_outlives_connection);
    g_test_add_func("/http1/mutations", test_mutations);
    return g_test_run();
}
