/* A listening server against curl and our own client, in every protocol. */
#include <arpa/inet.h>
#include <glib/gstdio.h>

#include "base/error.h"
#include "base/tls.h"
#include "http/fetch.h"
#include "http/server.h"
#include "turns.h"

#define FILE_SIZE (24 * MIB + 1)

static SSL_CTX *context;
static unsigned port;

static void echo_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    http_send_body(exchange, bytes);
    http_set_reading(exchange, !http_congested(exchange));
}

static void echo_end(HttpExchange *exchange, void *data)
{
    http_send_end(exchange);
    http_exchange_release(exchange);
}

static void echo_drained(HttpExchange *exchange, void *data)
{
    http_set_reading(exchange, true);
}

static void echo_failed(HttpExchange *exchange, const GError *error, void *data)
{
    g_error("the echo failed: %s", error->message);
}

static void on_request(HttpExchange *exchange, void *data)
{
    static const HttpHandler echo = {NULL, echo_body, echo_end, echo_drained, echo_failed};
    if (g_str_equal(http_incoming(exchange)->target, "/echo")) {
        http_exchange_set_handler(exchange, &echo, NULL);
        http_send_head(exchange, &(HttpHead){.status = 200, .length = HTTP_UNKNOWN_LENGTH});
        return;
    }
    g_autofree char *text = g_strdup_printf("%s %s ", http_over_tls(exchange) ? "tls" : "plain",
                                            http_peer_address(exchange));
    http_respond(exchange, 401, "text/plain", bytes_of_text(text));
}

static SSL_CTX *lend_context(void *data)
{
    return context;
}

static void *run_command(void *data)
{
    char *output = NULL;
    g_assert_true(g_spawn_command_line_sync(data, &output, NULL, NULL, NULL));
    loop_post(stop_loop, NULL);
    return output;
}

static void assert_curl(const char *options, const char *scheme, const char *path,
                        const char *expected)
{
    g_autofree char *command =
        g_strdup_printf("curl -q -sS -m 100 --noproxy * --cacert authority.pem "
                        "-w '%%{http_version} %%{http_code} %%{exitcode}' %s %s://127.0.0.1:%u%s",
                        options, scheme, port, path);
    GThread *thread = g_thread_new("curl", run_command, command);
    loop_run();
    g_autofree char *output = g_thread_join(thread);
    g_assert_cmpstr(output, ==, expected);
}

static void test_curl(void)
{
    static const struct {
        const char *option, *scheme, *peer, *version;
    } protocols[] = {
        {"--http1.1", "http", "plain", "1.1"},
        {"--http2", "http", "plain", "1.1"},
        {"--http2-prior-knowledge", "http", "plain", "2"},
        {"--http1.1 --tls-max 1.2", "https", "tls", "1.1"},
        {"--http2", "https", "tls", "2"},
    };
    g_autofree uint32_t *sent = g_malloc0(FILE_SIZE);
    for (uint32_t i = 0; i < FILE_SIZE / sizeof *sent; i++)
        sent[i] = i;
    g_assert_true(g_file_set_contents_full("sent", (char *)sent, FILE_SIZE, 0, 0600, NULL));

    for (size_t i = 0; i < G_N_ELEMENTS(protocols); i++) {
        g_autofree char *refused =
            g_strdup_printf("%s 127.0.0.1 %s 401 0", protocols[i].peer, protocols[i].version);
        assert_curl(protocols[i].option, protocols[i].scheme, "/", refused);

        g_autofree char *upload = g_strconcat(protocols[i].option, " -T sent -o echoed", NULL);
        g_autofree char *done = g_strconcat(protocols[i].version, " 200 0", NULL);
        assert_curl(upload, protocols[i].scheme, "/echo", done);
        g_autofree char *echoed = NULL;
        size_t size = 0;
        g_assert_true(g_file_get_contents("echoed", &echoed, &size, NULL));
        g_assert_cmpmem(echoed, size, sent, FILE_SIZE);
        g_unlink("echoed");
    }
    assert_curl("-T sent -H Expect:", "http", "/early", "plain 127.0.0.1 1.1 401 0");
    g_unlink("sent");
}

static void test_fetch(void)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *url = g_strdup_printf("https://127.0.0.1:%u/", port);
    g_autofree char *body = g_strnfill(8 * MIB, 'x');
    const HttpHead head = {.method = "POST", .target = "/echo"};
    g_autoptr(HttpRemote) remote = http_remote_connect(url, "authority.pem", &error);
    for (int i = 0; i < 2; i++) {
        g_assert_no_error(error);
        g_autoptr(HttpResponse) response =
            http_fetch(remote, &head, bytes_of_text(body), 100000, &error);
        g_assert_no_error(error);
        g_assert_true(response->head->status == 200 && g_str_equal(response->body.data, body));
    }

    g_autoptr(HttpRemote) distrustful = http_remote_connect(url, NULL, &error);
    g_assert_null(http_fetch(distrustful, &head, NO_BYTES, 100000, &error));
    g_assert_nonnull(strstr(error->message, "certificate"));
    g_clear_error(&error);
    g_assert_null(http_remote_connect("ftp://127.0.0.1", NULL, &error));
    g_assert_error(error, SPACE_ERROR, STATUS_INVALID);
}

static int listen_on_loopback(void)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    g_assert_no_errno(bind(fd, (struct sockaddr *)&address, size));
    g_assert_no_errno(listen(fd, SOMAXCONN));
    g_assert_no_errno(getsockname(fd, (struct sockaddr *)&address, &size));
    port = ntohs(address.sin_port);
    return fd;
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_assert_no_errno(g_chdir(folder));

    const char *names[] = {"localhost", "127.0.0.1", NULL};
    g_autoptr(Identity) authority = identity_new_authority("Test authority", names, 1, NULL);
    g_autoptr(Identity) identity = identity_issue(authority, names, 1, NULL);
    g_assert_true(identity_save_certificate(authority, "authority.pem", NULL));
    context = tls_server_context_for(identity, NULL);
    HttpServer *server =
        http_server_new(listen_on_loopback(), &(HttpServerOptions){on_request, lend_context});

    g_test_add_func("/http-server/curl", test_curl);
    g_test_add_func("/http-server/fetch", test_fetch);
    int result = g_test_run();
    http_server_free(server);
    g_unlink("authority.pem");
    g_rmdir(folder);
    return result;
}
