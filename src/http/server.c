/*
 * A new connection goes through two questions. Its first byte, left in the socket, tells TLS from
 * cleartext. Its first bytes within, which are then passed on, tell HTTP/2 from HTTP/1.1; so ALPN
 * only has to agree with the client, and needs no looking at.
 */
#include "http/server.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/socket.h"
#include "base/tls.h"
#include "http/http1.h"
#include "http/http2.h"

#define DEFAULT_MAX_CONNECTIONS 16384
#define DEFAULT_HEAD_TIMEOUT_MS (30 * 1000)
#define DEFAULT_IDLE_TIMEOUT_MS (15 * 60 * 1000)
#define KEEPALIVE_IDLE_SECONDS 60
#define KEEPALIVE_INTERVAL_SECONDS 15

#define TLS_HANDSHAKE_RECORD 0x16
#define HTTP2_PREFACE_START "PRI "

struct HttpServer {
    HttpServerOptions options;
    Listener *listener;
    GQueue connections;
};

typedef struct {
    Service service;
    GList link;
    HttpServer *server;
    HttpPeer peer;
    bool remote;
    Phase phase;
    Timer *timer;

    /* Until a protocol takes over. */
    int fd;
    Watch *watch;
    Transport *transport;
    Buffer first;
} Accepted;

static void accepted_free(Accepted *accepted)
{
    const HttpServerOptions *options = &accepted->server->options;
    g_queue_unlink(&accepted->server->connections, &accepted->link);
    timer_free(accepted->timer);
    watch_free(accepted->watch);
    fd_clear(&accepted->fd);
    if (accepted->transport)
        transport_close(accepted->transport);
    buffer_clear(&accepted->first);
    g_free(accepted);
    if (options->disconnected)
        options->disconnected(options->data);
}

static void accepted_stop(Accepted *accepted, const GError *reason)
{
    if (accepted->service.stop)
        accepted->service.stop(accepted->service.connection, reason);
    else
        accepted_free(accepted);
}

static void on_timeout(void *data)
{
    g_autoptr(GError) reason = NULL;
    fail(&reason, STATUS_TIMEOUT, "the request took too long to arrive");
    accepted_stop(data, reason);
}

static void enter(Service *service, Phase phase)
{
    Accepted *accepted = (Accepted *)service;
    const HttpServerOptions *options = &accepted->server->options;
    if (phase == accepted->phase)
        return;
    accepted->phase = phase;
    if (phase == PHASE_CLOSED)
        accepted_free(accepted);
    else if (phase == PHASE_BUSY)
        timer_stop(accepted->timer);
    else
        timer_start(accepted->timer,
                    phase == PHASE_IDLE ? options->idle_timeout_ms : options->head_timeout_ms);
}

static const char *render_plain(unsigned status, const char *message, Buffer *body, void *data)
{
    buffer_append(body, bytes_of_text(message));
    buffer_append(body, bytes_of_text("\n"));
    return "text/plain; charset=utf-8";
}

static unsigned refusal_status(const GError *refusal)
{
    switch (error_status(refusal)) {
    case STATUS_TIMEOUT:
        return 408;
    case STATUS_TOO_LARGE:
        return 431;
    case STATUS_UNSUPPORTED:
        return 501;
    default:
        return 400;
    }
}

static void refuse(const HttpServerOptions *options, HttpExchange *exchange, unsigned status,
                   const char *message)
{
    auto_buffer Buffer body = {0};
    const char *content_type = options->render_refusal(status, message, &body, options->data);
    http_respond(exchange, status, content_type, buffer_bytes(&body));
}

static void on_request(Service *service, HttpExchange *exchange, const GError *refusal)
{
    const Accepted *accepted = (Accepted *)service;
    const HttpServerOptions *options = &accepted->server->options;
    exchange->peer = accepted->peer;
    if (refusal)
        refuse(options, exchange, refusal_status(refusal), refusal->message);
    else if (accepted->remote && !accepted->peer.tls)
        refuse(options, exchange, 403, "plain HTTP is served only on loopback: use https://");
    else
        options->request(exchange, options->data);
}

static void on_first_bytes(Bytes bytes, void *data)
{
    Accepted *accepted = data;
    const Bytes preface = bytes_of_text(HTTP2_PREFACE_START);
    auto_buffer Buffer first = accepted->first;
    accepted->first = (Buffer){0};
    if (buffer_size(&first) > 0) {
        buffer_append(&first, bytes);
        bytes = buffer_bytes(&first);
    }
    if (memcmp(bytes.data, preface.data, MIN(bytes.size, preface.size)) != 0)
        http1_serve(g_steal_pointer(&accepted->transport), bytes, &accepted->service);
    else if (bytes.size >= preface.size)
        http2_serve(g_steal_pointer(&accepted->transport), bytes, &accepted->service);
    else
        buffer_append(&accepted->first, bytes);
}

static void on_early_end(const GError *error, void *data)
{
    accepted_free(data);
}

static void await_first_bytes(Accepted *accepted, Transport *transport)
{
    static const TransportHandler handler = {.received = on_first_bytes, .ended = on_early_end};
    accepted->transport = transport;
    transport_start(transport, &handler, accepted);
}

static void peek_first_byte(int events, void *data)
{
    Accepted *accepted = data;
    const HttpServerOptions *options = &accepted->server->options;
    uint8_t byte = 0;
    ssize_t size = recv(accepted->fd, &byte, 1, MSG_PEEK);
    if (size < 0 && errno == EAGAIN) {
        if (!accepted->watch)
            accepted->watch = watch_new(accepted->fd, UV_READABLE, peek_first_byte, accepted);
        return;
    }
    accepted->peer.tls = byte == TLS_HANDSHAKE_RECORD;
    SSL_CTX *context =
        accepted->peer.tls && options->tls_context ? options->tls_context(options->data) : NULL;
    if (size <= 0 || (accepted->peer.tls && !context)) {
        accepted_free(accepted);
        return;
    }
    g_clear_pointer(&accepted->watch, watch_free);
    Transport *transport = socket_transport_new(g_steal_fd(&accepted->fd));
    await_first_bytes(accepted, context ? tls_transport_accept(transport, context) : transport);
}

/* Returns whether the peer is on another machine. */
static bool identify_peer(int fd, HttpPeer *peer)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {0};
    socklen_t size = sizeof address;
    if (getpeername(fd, &address.any, &size) < 0)
        return true;
    if (address.any.sa_family == AF_UNIX)
        return false;

    const uint8_t *v4 = (const uint8_t *)&address.v4.sin_addr;
    if (address.any.sa_family == AF_INET6) {
        const struct in6_addr *v6 = &address.v6.sin6_addr;
        if (!IN6_IS_ADDR_V4MAPPED(v6)) {
            inet_ntop(AF_INET6, v6, peer->address, sizeof peer->address);
            return !IN6_IS_ADDR_LOOPBACK(v6);
        }
        v4 = &v6->s6_addr[12];
    }
    inet_ntop(AF_INET, v4, peer->address, sizeof peer->address);
    return v4[0] != IN_LOOPBACKNET;
}

/* A peer that vanishes in the middle of a silent stream would hold it for ever. */
static void probe_when_silent(int fd)
{
    const int on = 1, idle = KEEPALIVE_IDLE_SECONDS, interval = KEEPALIVE_INTERVAL_SECONDS;
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof interval);
}

/* NULL if the server is full. */
static Accepted *accepted_new(HttpServer *server)
{
    if (server->connections.length >= server->options.max_connections)
        return NULL;
    Accepted *accepted = g_new(Accepted, 1);
    *accepted = (Accepted){.service = {on_request, enter, server->options.answers_half_closed},
                           .link = {accepted},
                           .server = server,
                           .timer = timer_new(on_timeout, accepted),
                           .fd = -1};
    g_queue_push_tail_link(&server->connections, &accepted->link);
    enter(&accepted->service, PHASE_HEAD);
    return accepted;
}

static void on_accepted(int fd, void *data)
{
    Accepted *accepted = accepted_new(data);
    if (!accepted) {
        fd_clear(&fd);
        return;
    }
    accepted->fd = fd;
    accepted->remote = identify_peer(fd, &accepted->peer);
    if (accepted->remote)
        probe_when_silent(fd);
    peek_first_byte(UV_READABLE, accepted);
}

void http_server_adopt(HttpServer *server, Transport *transport)
{
    Accepted *accepted = accepted_new(server);
    if (accepted)
        await_first_bytes(accepted, transport);
    else
        transport_abort(transport);
}

HttpServer *http_server_new(int listener_fd, const HttpServerOptions *options)
{
    HttpServer *server = g_new0(HttpServer, 1);
    server->options = *options;
    if (!options->render_refusal)
        server->options.render_refusal = render_plain;
    if (!options->max_connections)
        server->options.max_connections = DEFAULT_MAX_CONNECTIONS;
    if (!options->head_timeout_ms)
        server->options.head_timeout_ms = DEFAULT_HEAD_TIMEOUT_MS;
    if (!options->idle_timeout_ms)
        server->options.idle_timeout_ms = DEFAULT_IDLE_TIMEOUT_MS;
    if (listener_fd >= 0)
        server->listener = listener_new(listener_fd, on_accepted, server);
    return server;
}

void http_server_free(HttpServer *server)
{
    if (!server)
        return;
    g_autoptr(GError) reason = NULL;
    fail(&reason, STATUS_UNAVAILABLE, "the server is stopping");
    listener_free(server->listener);
    while (server->connections.head)
        accepted_stop(server->connections.head->data, reason);
    g_free(server);
}

bool http_over_tls(const HttpExchange *exchange)
{
    return exchange->peer.tls;
}

const char *http_peer_address(const HttpExchange *exchange)
{
    return exchange->peer.address;
}
