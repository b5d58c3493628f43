/* The server against nghttp2's client, joined in memory. */
#include <nghttp2/nghttp2.h>

#include "http/server.h"
#include "turns.h"

#define STREAMS 2000
#define FIELD(name, value)                                                 \
    {                                                                      \
        (uint8_t *)(name), (uint8_t *)(value), strlen(name), strlen(value) \
    }

typedef struct {
    HttpExchange *exchange;
    size_t unsent, uploaded, downloaded;
    int32_t id;
    uint32_t close_code;
    bool ended, failed, drained, closed;
} Stream;

typedef struct {
    HttpServer *server;
    Fake *fake;
    nghttp2_session *client;
    Stream streams[STREAMS];
    size_t asked, accepted;
} Pair;

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    ((Stream *)data)->uploaded += bytes.size;
}

static void on_end(HttpExchange *exchange, void *data)
{
    ((Stream *)data)->ended = true;
}

static void on_drained(HttpExchange *exchange, void *data)
{
    ((Stream *)data)->drained = true;
}

static void on_failed(HttpExchange *exchange, const GError *error, void *data)
{
    ((Stream *)data)->failed = true;
}

static void on_request(HttpExchange *exchange, void *data)
{
    static const HttpHandler handler = {NULL, on_body, on_end, on_drained, on_failed};
    Pair *pair = data;
    Stream *stream = &pair->streams[pair->accepted++];
    stream->exchange = exchange;
    http_exchange_set_handler(exchange, &handler, stream);
    http_set_reading(exchange, !g_str_equal(http_incoming(exchange)->target, "/paused"));
}

static int on_client_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                          size_t size, void *data)
{
    ((Stream *)nghttp2_session_get_stream_user_data(session, id))->downloaded += size;
    return 0;
}

static int on_client_close(nghttp2_session *session, int32_t id, uint32_t code, void *data)
{
    Stream *stream = nghttp2_session_get_stream_user_data(session, id);
    stream->closed = true;
    stream->close_code = code;
    return 0;
}

static ssize_t read_upload(nghttp2_session *session, int32_t id, uint8_t *memory, size_t capacity,
                           uint32_t *flags, nghttp2_data_source *source, void *data)
{
    Stream *stream = source->ptr;
    size_t size = MIN(capacity, stream->unsent);
    memset(memory, 'u', size);
    stream->unsent -= size;
    if (stream->unsent == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)size;
}

static GString *take_client_output(Pair *pair)
{
    GString *output = g_string_new(NULL);
    const uint8_t *frame;
    for (ssize_t size; (size = nghttp2_session_mem_send(pair->client, &frame)) > 0;)
        g_string_append_len(output, (const char *)frame, size);
    return output;
}

/* Until neither has anything to say. */
static void converse(Pair *pair)
{
    GString *answer = pair->fake->written;
    for (bool busy = true; busy; g_string_truncate(answer, 0)) {
        run_turn(0);
        g_autoptr(GString) output = take_client_output(pair);
        fake_feed(pair->fake, BYTES(output->str, output->len));
        g_assert_cmpint(nghttp2_session_mem_recv(pair->client, (uint8_t *)answer->str, answer->len),
                        ==, answer->len);
        busy = output->len > 0 || answer->len > 0;
    }
}

static Pair *pair_new(void)
{
    Pair *pair = g_new0(Pair, 1);
    pair->server = http_server_new(-1, &(HttpServerOptions){.request = on_request, .data = pair});
    pair->fake = fake_new();
    http_server_adopt(pair->server, &pair->fake->transport);
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_client_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_client_close);
    nghttp2_session_client_new(&pair->client, callbacks, pair);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_submit_settings(pair->client, NGHTTP2_FLAG_NONE, NULL, 0);
    return pair;
}

static void pair_free(Pair *pair)
{
    http_server_free(pair->server);
    for (size_t i = 0; i < pair->accepted; i++)
        g_clear_pointer(&pair->streams[i].exchange, http_exchange_release);
    nghttp2_session_del(pair->client);
    fake_free(pair->fake);
    g_free(pair);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pair, pair_free)

static Stream *ask(Pair *pair, const char *path, size_t size)
{
    const nghttp2_nv fields[] = {FIELD(":method", "POST"), FIELD(":scheme", "http"),
                                 FIELD(":authority", "h"), FIELD(":path", path),
                                 FIELD("cookie", "a=1"),   FIELD("cookie", "b=2")};
    Stream *stream = &pair->streams[pair->asked++];
    stream->unsent = size;
    stream->id =
        nghttp2_submit_request(pair->client, NULL, fields, G_N_ELEMENTS(fields),
                               &(nghttp2_data_provider){{.ptr = stream}, read_upload}, stream);
    return stream;
}

static void test_many_streams(void)
{
    g_autoptr(Pair) pair = pair_new();
    for (size_t i = 0; i < STREAMS; i++)
        ask(pair, "/", i);
    converse(pair);
    g_assert_cmpuint(pair->accepted, ==, STREAMS);
    g_assert_cmpstr(http_header(http_incoming(pair->streams[0].exchange), "cookie"), ==,
                    "a=1; b=2");
    for (size_t i = 0; i < STREAMS; i++)
        http_respond(g_steal_pointer(&pair->streams[i].exchange), 200, NULL, BYTES("abc", 3));
    converse(pair);
    for (size_t i = 0; i < STREAMS; i++) {
        const Stream *stream = &pair->streams[i];
        g_assert_true(stream->ended && stream->closed && stream->close_code == NGHTTP2_NO_ERROR);
        g_assert_true(stream->uploaded == i && stream->downloaded == 3);
    }
}

static void test_paused_streams_stall_no_other(void)
{
    g_autoptr(Pair) pair = pair_new();
    for (int i = 0; i < 20; i++)
        ask(pair, "/paused", 3 * MIB);
    const Stream *free_running = ask(pair, "/", 20 * MIB);
    converse(pair);
    g_assert_cmpuint(free_running->uploaded, ==, 20 * MIB);

    const Stream *paused = &pair->streams[0];
    g_assert_cmpuint(paused->uploaded, ==, 0);
    g_assert_cmpuint(paused->unsent, ==, 2 * MIB);
    http_set_reading(paused->exchange, true);
    converse(pair);
    g_assert_true(paused->ended && paused->uploaded == 3 * MIB);

    nghttp2_submit_rst_stream(pair->client, NGHTTP2_FLAG_NONE, pair->streams[1].id, NGHTTP2_CANCEL);
    converse(pair);
    g_assert_true(pair->streams[1].failed && !pair->streams[2].failed);
}

static void test_broken_off(void)
{
    g_autoptr(Pair) pair = pair_new();
    Stream *stream = ask(pair, "/", 0);
    converse(pair);
    g_autofree void *body = g_malloc0(MIB);
    http_send_head(stream->exchange, &(HttpHead){.status = 200, .length = HTTP_UNKNOWN_LENGTH});
    http_send_body(stream->exchange, BYTES(body, MIB));
    run_turn(0);
    g_assert_true(http_congested(stream->exchange));
    converse(pair);
    g_assert_true(stream->drained);
    http_send_body(stream->exchange, BYTES(body, 1));
    g_clear_pointer(&stream->exchange, http_exchange_release);
    converse(pair);
    g_assert_cmpuint(stream->downloaded, ==, MIB + 1);
    g_assert_cmpuint(stream->close_code, ==, NGHTTP2_INTERNAL_ERROR);
}

static void test_early_response(void)
{
    g_autoptr(Pair) pair = pair_new();
    Stream *stream = ask(pair, "/paused", 100 * MIB);
    converse(pair);
    http_respond(g_steal_pointer(&stream->exchange), 413, NULL, BYTES("no", 2));
    converse(pair);
    g_assert_true(stream->closed && stream->close_code == NGHTTP2_NO_ERROR);
    g_assert_true(stream->downloaded == 2 && stream->unsent > 0);
}

static void test_splits_and_mutations(void)
{
    g_autoptr(Pair) model = pair_new();
    ask(model, "/", 5);
    ask(model, "/", 7);
    g_autoptr(GString) input = take_client_output(model);
    for (size_t i = 0; i < input->len; i++)
        fake_feed(model->fake, BYTES(input->str + i, 1));
    g_assert_true(model->streams[1].ended && model->streams[1].uploaded == 7);

    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 2000; round++) {
        g_autoptr(Pair) pair = pair_new();
        g_autoptr(GString) text = mutate(random, BYTES(input->str, input->len));
        fake_feed(pair->fake, BYTES(text->str, text->len));
        fake_feed_end(pair->fake);
        for (size_t i = 0; i < pair->accepted; i++)
            g_assert_true(pair->streams[i].failed);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    g_test_add_func("/http2/many-streams", test_many_streams);
    g_test_add_func("/http2/paused-streams", test_paused_streams_stall_no_other);
    g_test_add_func("/http2/broken-off", test_broken_off);
    g_test_add_func("/http2/early-response", test_early_response);
    g_test_add_func("/http2/splits-and-mutations", test_splits_and_mutations);
    return g_test_run();
}
