/* Sockets, and TLS over them with our own certificates. */
#include <glib/gstdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/socket.h"
#include "base/tls.h"
#include "turns.h"

#define LARGE (4 * MIB)

typedef struct {
    Transport *transport;
    size_t received;
    bool drained, hung_up, ended;
    GError *error;
} End;

static void on_received(Bytes bytes, void *data)
{
    End *end = data;
    for (size_t i = 0; i < bytes.size; i++)
        g_assert_true(bytes.data[i] == end->received++ % 251);
}

static void on_drained(void *data)
{
    ((End *)data)->drained = true;
}

static void on_ended(const GError *error, void *data)
{
    End *end = data;
    g_assert_null(end->error);
    end->ended = true;
    end->error = error ? g_error_copy(error) : NULL;
}

static void on_hung_up(void *data)
{
    ((End *)data)->hung_up = true;
}

static void end_clear(End *end)
{
    g_clear_pointer(&end->transport, transport_abort);
    g_clear_error(&end->error);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(End, end_clear)

static SSL_CTX *mutual_context(const Identity *issuer, const char *name, const char *peer_name)
{
    g_autoptr(Identity) identity = identity_issue(issuer, (const char *[]){name, NULL}, 1, NULL);
    g_assert_true(identity_save(identity, "identity.pem", NULL));
    SSL_CTX *context = tls_mutual_context("identity.pem", "authority.pem", peer_name, NULL);
    g_assert_nonnull(context);
    g_unlink("identity.pem");
    return context;
}

static Identity *authority;

/* With TLS if there is a `client` context. The server is "a.test", and admits "b.test". */
static void join(End *near, End *far, SSL_CTX *client, const char *name)
{
    static const TransportHandler handler = {on_received, on_drained, on_ended, on_hung_up};
    int fds[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
    near->transport = socket_transport_new(fds[0]);
    far->transport = socket_transport_new(fds[1]);
    if (client) {
        g_autoptr(SSL_CTX) server = mutual_context(authority, "a.test", "b.test");
        near->transport = tls_transport_connect(near->transport, client, name);
        far->transport = tls_transport_accept(far->transport, server);
    }
    transport_start(near->transport, &handler, near);
    transport_start(far->transport, &handler, far);
}

static void send_pattern(const End *end, size_t size)
{
    g_autofree uint8_t *bytes = g_malloc(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(i % 251);
    transport_write(end->transport, BYTES(bytes, size));
}

static void test_flow_and_half_close(const void *context)
{
    g_auto(End) near = {0}, far = {0};
    join(&near, &far, (SSL_CTX *)context, "a.test");
    transport_set_reading(far.transport, false);
    send_pattern(&near, LARGE);
    transport_shutdown(near.transport);
    run_turn(50);
    g_assert_true(transport_congested(near.transport) && far.received == 0);
    transport_set_reading(far.transport, true);
    RUN_UNTIL(far.ended);
    g_assert_true(near.drained && far.received == LARGE && !far.error);

    send_pattern(&far, LARGE);
    g_clear_pointer(&far.transport, transport_close);
    RUN_UNTIL(near.ended);
    g_assert_true(near.received == LARGE && !near.error);
}

static void test_hang_up_while_paused(const void *context)
{
    g_auto(End) near = {0}, far = {0};
    join(&near, &far, (SSL_CTX *)context, "a.test");
    transport_set_reading(far.transport, false);
    send_pattern(&near, 100);
    g_clear_pointer(&near.transport, transport_close);
    RUN_UNTIL(far.hung_up);
    g_assert_true(far.received == 0 && !far.ended);
    transport_set_reading(far.transport, true);
    RUN_UNTIL(far.ended);
    g_assert_true(far.received == 100 && !far.error);
}

static void test_failure_while_paused(const void *context)
{
    g_auto(End) near = {0}, far = {0};
    join(&near, &far, (SSL_CTX *)context, "a.test");
    transport_set_reading(near.transport, false);
    transport_set_reading(far.transport, false);
    send_pattern(&near, LARGE);
    run_turn(50);
    g_clear_pointer(&far.transport, transport_abort);
    RUN_UNTIL(near.ended);
    g_assert_error(near.error, SPACE_ERROR, STATUS_DISCONNECTED);
}

static void test_close_spares_a_sender(void)
{
    g_auto(End) near = {0}, far = {0};
    join(&near, &far, NULL, NULL);
    send_pattern(&near, LARGE);
    send_pattern(&far, 10);
    g_clear_pointer(&far.transport, transport_close);
    RUN_UNTIL(near.drained || near.error);
    g_assert_true(near.received == 10 && !near.error);
}

static void test_wrong_peers(void)
{
    g_autoptr(Identity) stranger = identity_new_authority("Test authority", NULL, 1, NULL);
    const struct {
        SSL_CTX *context;
        const char *name;
    } cases[] = {
        {mutual_context(authority, "b.test", NULL), "other.test"},
        {mutual_context(authority, "b.test", NULL), ""},
        {mutual_context(authority, "other.test", NULL), "a.test"},
        {mutual_context(stranger, "b.test", NULL), "a.test"},
        {tls_unverified_context(NULL), "a.test"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(SSL_CTX) context = cases[i].context;
        g_auto(End) near = {0}, far = {0};
        join(&near, &far, context, cases[i].name);
        send_pattern(&near, 1);
        RUN_UNTIL(near.error || far.received);
        g_assert_cmpuint(far.received, ==, 0);
    }
}

static bool verifies(const char *name)
{
    g_autoptr(Identity) issued = identity_issue(authority, (const char *[]){name, NULL}, 1, NULL);
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    X509_STORE_add_cert(store, authority->certificate);
    X509_STORE_set_flags(store, X509_V_FLAG_X509_STRICT);
    X509_STORE_CTX_init(check, store, issued->certificate, NULL);
    bool good = X509_verify_cert(check) == 1;
    X509_STORE_CTX_free(check);
    X509_STORE_free(store);
    return good;
}

static void test_names(void)
{
    g_assert_true(verifies("*.deep.test"));
    g_assert_false(verifies("elsewhere.example"));
    g_assert_false(verifies("127.0.0.1"));
    g_assert_false(verifies("::1"));
    g_assert_null(identity_issue(authority, (const char *[]){"a,DNS:b", NULL}, 1, NULL));
}

static void count_accepted(int fd, void *data)
{
    fd_clear(&fd);
    ++*(int *)data;
}

static void test_listener_without_descriptors(void)
{
    int count = 0, fd = fd_bind_unix("socket", NULL);
    g_assert_no_errno(listen(fd, 1));
    Listener *listener = listener_new(fd, count_accepted, &count);
    auto_fd int client = fd_connect_unix("socket", NULL);
    g_assert_cmpint(client, >=, 0);
    g_unlink("socket");

    struct rlimit usual;
    g_assert_no_errno(getrlimit(RLIMIT_NOFILE, &usual));
    g_assert_no_errno(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}));
    run_turn(10);
    g_assert_no_errno(setrlimit(RLIMIT_NOFILE, &usual));
    g_assert_cmpint(count, ==, 0);
    RUN_UNTIL(count == 1);
    listener_free(listener);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_assert_no_errno(g_chdir(folder));
    authority = identity_new_authority("Test authority", (const char *[]){"test", NULL}, 1, NULL);
    g_assert_true(identity_save_certificate(authority, "authority.pem", NULL));
    g_autoptr(SSL_CTX) tls = mutual_context(authority, "b.test", NULL);

    g_test_add_data_func("/socket/flow", NULL, test_flow_and_half_close);
    g_test_add_data_func("/socket/hang-up", NULL, test_hang_up_while_paused);
    g_test_add_data_func("/socket/failure", NULL, test_failure_while_paused);
    g_test_add_func("/socket/linger", test_close_spares_a_sender);
    g_test_add_func("/socket/listener", test_listener_without_descriptors);
    g_test_add_data_func("/tls/flow", tls, test_flow_and_half_close);
    g_test_add_data_func("/tls/hang-up", tls, test_hang_up_while_paused);
    g_test_add_data_func("/tls/failure", tls, test_failure_while_paused);
    g_test_add_func("/tls/wrong-peers", test_wrong_peers);
    g_test_add_func("/tls/names", test_names);
    int result = g_test_run();
    g_unlink("authority.pem");
    g_rmdir(folder);
    return result;
}
