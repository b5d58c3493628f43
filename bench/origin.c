#include "bench/origin.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/tls.h"

#define BLOCK_SIZE (256 * KIB)
#define TIMEOUT_SECONDS 60

struct Origin {
    int listener;
    uint16_t port;
    size_t size;
    SSL_CTX *tls;
    GThread *thread;
    uint8_t block[BLOCK_SIZE];
};

static BIO *open_peer(const Origin *origin, int fd)
{
    struct timeval timeout = {TIMEOUT_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    uint8_t first = 0;
    recv(fd, &first, 1, MSG_PEEK);
    BIO *plain = BIO_new_socket(fd, BIO_NOCLOSE);
    return first == SSL3_RT_HANDSHAKE ? BIO_push(BIO_new_ssl(origin->tls, false), plain) : plain;
}

/* Each client sends its request in one piece. */
static void answer(const Origin *origin, BIO *peer)
{
    char request[4 * KIB];
    if (BIO_read(peer, request, sizeof request) <= 0)
        return;
    BIO_printf(peer, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %zu\r\n\r\n",
               origin->size);
    int sent = 0;
    for (size_t left = origin->size; left > 0; left -= (size_t)sent)
        if ((sent = BIO_write(peer, origin->block, (int)MIN(left, BLOCK_SIZE))) <= 0)
            return;
}

static void *serve(void *data)
{
    const Origin *origin = data;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (;;) {
        auto_fd int fd = accept4(origin->listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            return NULL;
        g_autoptr(BIO) peer = open_peer(origin, fd);
        answer(origin, peer);
    }
}

Origin *origin_start(const Identity *authority, size_t size, GError **error)
{
    g_autoptr(Origin) origin = g_new0(Origin, 1);
    origin->size = size;
    random_fill(origin->block, BLOCK_SIZE);
    origin->listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t address_size = sizeof address;
    if (bind(origin->listener, (struct sockaddr *)&address, address_size) < 0 ||
        listen(origin->listener, 1) < 0 ||
        getsockname(origin->listener, (struct sockaddr *)&address, &address_size) < 0) {
        fail_errno(error, "cannot listen on loopback");
        return NULL;
    }
    origin->port = ntohs(address.sin_port);

    g_autoptr(Identity) identity =
        identity_issue(authority, (const char *const[]){ORIGIN_NAME, NULL}, 1, error);
    if (!identity || !(origin->tls = tls_server_context_for(identity, error)))
        return NULL;
    SSL_CTX_set_alpn_select_cb(origin->tls, NULL, NULL); /* no HTTP/2 */
    origin->thread = g_thread_new("origin", serve, origin);
    return g_steal_pointer(&origin);
}

void origin_free(Origin *origin)
{
    shutdown(origin->listener, SHUT_RDWR);
    g_clear_pointer(&origin->thread, g_thread_join);
    fd_clear(&origin->listener);
    SSL_CTX_free(origin->tls);
    g_free(origin);
}

uint16_t origin_port(const Origin *origin)
{
    return origin->port;
}
