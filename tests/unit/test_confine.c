#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <openssl/evp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/confine.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/loop.h"

typedef struct {
    const char *name;
    long call, arguments[6];
    bool of_gateway;
} Attempt;

/* The arguments make each harmless, should the filter let it through. */
static const Attempt forbidden[] = {
    {"socket", SYS_socket, {AF_UNIX, SOCK_STREAM}},
    {"connect", SYS_connect, {-1}},
    {"execve", SYS_execve},
    {"clone", SYS_clone3},
    {"kill", SYS_kill, {INT_MAX, 0}},
    {"ptrace", SYS_ptrace, {-1, INT_MAX}},
    {"unshare", SYS_unshare},
    {"unlink", SYS_unlink},
    {"ftruncate", SYS_ftruncate, {-1}},
    {"map-code", SYS_mmap, {0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1}},
    {"make-code", SYS_mprotect, {0, 0, PROT_EXEC}},
    {"other-ioctl", SYS_ioctl, {-1, FIONREAD}},
    {"other-fcntl", SYS_fcntl, {-1, F_SETOWN}},
    {"ring", SYS_io_uring_enter, {-1}},
    {"gateway/unix-socket", SYS_socket, {AF_UNIX, SOCK_STREAM}, true},
    {"gateway/other-protocol", SYS_socket, {AF_INET, SOCK_STREAM, IPPROTO_MAX}, true},
    {"gateway/other-netlink", SYS_socket, {AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG}, true},
    {"gateway/bind", SYS_bind, {-1}, true},
    {"gateway/listen", SYS_listen, {-1}, true},
    {"gateway/bpf", SYS_bpf, {-1}, true},
    {"gateway/execve", SYS_execve, .of_gateway = true},
};

/* Returns the wait status of a child that runs `body`. */
static int run_child(GTestDataFunc body, const void *data)
{
    pid_t pid = fork();
    g_assert_cmpint(pid, >=, 0);
    if (pid == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        body(data);
        exit(EXIT_SUCCESS);
    }
    int status;
    g_assert_cmpint(waitpid(pid, &status, 0), ==, pid);
    return status;
}

static void confine(void)
{
    g_autoptr(GError) error = NULL;
    confine_to_descriptors(&error);
    g_assert_no_error(error);
}

static void make_attempt(const void *data)
{
    const Attempt *attempt = data;
    const long *a = attempt->arguments;
    g_assert_true((attempt->of_gateway ? confine_to_network : confine_to_descriptors)(NULL));
    syscall(attempt->call, a[0], a[1], a[2], a[3], a[4], a[5]);
}

static void test_forbidden(const void *attempt)
{
    int status = run_child(make_attempt, attempt);
    g_assert_true(WIFSIGNALED(status));
    g_assert_cmpint(WTERMSIG(status), ==, SIGSYS);
}

static void be_refused(const void *data)
{
    g_assert_cmpint(syscall(SYS_io_uring_setup, 0, NULL), ==, -1);
    g_assert_cmpint(errno, ==, ENOSYS);
    confine();
    g_assert_cmpint(open("/dev/null", O_RDONLY), ==, -1);
    g_assert_cmpint(errno, ==, EACCES);
    g_assert_cmpint(syscall(SYS_io_uring_setup, 0, NULL), ==, -1);
    g_assert_cmpint(errno, ==, ENOSYS);
}

static void stop_loop(void *data)
{
    loop_stop();
}

static void stop_loop_when_ready(int events, void *data)
{
    loop_stop();
}

static void serve_a_connection(const void *data)
{
    g_autofree char *folder = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(folder, "socket", NULL);
    int listener = fd_bind_unix(path, NULL);
    g_assert_cmpint(listen(listener, 1), ==, 0);
    int client = fd_connect_unix(path, NULL);
    g_assert_cmpint(unlink(path), ==, 0);
    g_assert_cmpint(rmdir(folder), ==, 0);
    log_start("test");
    loop_init();
    confine();

    int server = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer = {0};
    getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    g_assert_cmpint(peer.pid, ==, getpid());

    Watch *watch = watch_new(server, UV_READABLE, stop_loop_when_ready, NULL);
    g_assert_true(fd_send_message(client, bytes_of_text("hello"), NULL, NULL));
    loop_run();
    watch_free(watch);
    g_autofree char *text = g_realloc(g_malloc(MIB), 8 * MIB);
    g_assert_cmpint(read(server, text, MIB), ==, 5);
    g_assert_cmpint(shutdown(server, SHUT_WR), ==, 0);

    timer_start(timer_new(stop_loop, NULL), 1);
    loop_run();
    log_info("a confined program can still log");
}

static void verify_a_signature(const void *data)
{
    const uint8_t text[] = "capability";
    uint8_t signature[64];
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    EVP_MD_CTX *signer = EVP_MD_CTX_new(), *verifier = EVP_MD_CTX_new();
    EVP_DigestSignInit(signer, NULL, NULL, NULL, key);
    EVP_DigestSign(signer, signature, &(size_t){sizeof signature}, text, sizeof text);
    confine();

    EVP_DigestVerifyInit(verifier, NULL, NULL, NULL, key);
    int verdict = EVP_DigestVerify(verifier, signature, sizeof signature, text, sizeof text);
    g_assert_cmpint(verdict, ==, 1);
}

static void test_succeeds(const void *body)
{
    g_assert_cmpint(run_child(*(const GTestDataFunc *)body, NULL), ==, 0);
}

int main(int argc, char **argv)
{
    static const GTestDataFunc bodies[] = {be_refused, serve_a_connection, verify_a_signature};

    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/confine/refuses-files-and-rings", &bodies[0], test_succeeds);
    g_test_add_data_func("/confine/serves-a-connection", &bodies[1], test_succeeds);
    g_test_add_data_func("/confine/verifies-a-signature", &bodies[2], test_succeeds);
    for (size_t i = 0; i < G_N_ELEMENTS(forbidden); i++) {
        g_autofree char *path = g_strconcat("/confine/kills/", forbidden[i].name, NULL);
        g_test_add_data_func(path, &forbidden[i], test_forbidden);
    }
    return g_test_run();
}
