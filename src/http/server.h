/*
 * An HTTP server. One listener takes HTTP/1.1 and HTTP/2, each with or without TLS, and tells them
 * apart by their first bytes. Cleartext is refused unless the peer is on this machine.
 */
#pragma once

#include <openssl/types.h>

#include "http/http.h"

typedef struct {
    /* A request's head has come. The callee owns the exchange. */
    void (*request)(HttpExchange *exchange, void *data);
    /* Optional. Lends the context for one new TLS connection; NULL refuses it. */
    SSL_CTX *(*tls_context)(void *data);
    /*
     * Optional. Writes the body of one of the server's own refusals, such as of a malformed
     * request, and returns its content type, a constant. The default is plain text.
     */
    const char *(*render_refusal)(unsigned status, const char *message, Buffer *body, void *data);
    /* Optional. A connection is gone. Must not free the server. */
    void (*disconnected)(void *data);
    void *data;

    /*
     * An HTTP/1.1 client that stops sending has usually gone away. With this it may still read the
     * response to its last request, if that begins within the head's time limit.
     */
    bool answers_half_closed;

    /* Zero means the default. */
    unsigned max_connections; /* 16,384 */
    unsigned head_timeout_ms; /* 30 s, from a request's first byte to the end of its head */
    unsigned idle_timeout_ms; /* 15 min, with no request under way */
} HttpServerOptions;

typedef struct HttpServer HttpServer;

/* Takes `listener_fd`, a listening TCP or Unix socket, or -1 for none. Copies `options`. */
HttpServer *http_server_new(int listener_fd, const HttpServerOptions *options);
/* Takes a connection that came some other way, and serves it as it is. */
void http_server_adopt(HttpServer *server, Transport *transport);
/* Closes every connection. Exchanges that are still owned fail, and must still be released. */
void http_server_free(HttpServer *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpServer, http_server_free)

bool http_over_tls(const HttpExchange *exchange);
/* The client's IP address; empty if it has none. Valid until the release. */
const char *http_peer_address(const HttpExchange *exchange);
