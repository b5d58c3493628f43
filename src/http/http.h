/*
 * The one HTTP stack: a server and a client for HTTP/1.1 and HTTP/2, over any Transport.
 *
 * An exchange is one request and its response, seen from either side: a message comes in and one
 * goes out, each with flow control. Handlers run only from the loop, never from inside a call made
 * here. The owner ends with http_exchange_release(), from anywhere and exactly once.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/transport.h"

#define HTTP_MAX_HEAD_SIZE (64 * KIB)
#define HTTP_UNKNOWN_LENGTH (-1)

typedef struct {
    const char *name; /* in lower case when received */
    const char *value;
} HttpHeader;

typedef struct {
    /* Of a request. `target` is the path and query as sent; `host` is Host or :authority. */
    const char *method, *target, *host;
    /* Of a response. */
    unsigned status;
    /* End-to-end only: never Host, Content-Length, or what belongs to one connection. */
    const HttpHeader *headers;
    size_t header_count;
    int64_t length; /* of the body, or HTTP_UNKNOWN_LENGTH */
    /* The protocol that a request asks to switch to, or a 101 switches to; else NULL. */
    const char *upgrade;
    bool accepts_trailers; /* a request's "TE: trailers", which gRPC insists on */
    const char *origin;    /* "http://HOST:PORT", when an HTTP/1.1 request is sent to a proxy */
} HttpHead;

/* The first value of the header, or NULL. `name` is in lower case. */
const char *http_header(const HttpHead *head, const char *name);

typedef struct HttpExchange HttpExchange;

/* Every member is optional. */
typedef struct {
    /* For a client: the response has begun. */
    void (*head)(HttpExchange *exchange, const HttpHead *head, void *data);
    void (*body)(HttpExchange *exchange, Bytes bytes, void *data);
    /* The incoming message is whole. */
    void (*end)(HttpExchange *exchange, void *data);
    /* http_congested() was true and is now false. */
    void (*drained)(HttpExchange *exchange, void *data);
    /* The peer went away or broke the protocol. Nothing follows; sending does nothing. */
    void (*failed)(HttpExchange *exchange, const GError *error, void *data);
} HttpHandler;

void http_exchange_set_handler(HttpExchange *exchange, const HttpHandler *handler, void *data);

/* The head that came in. Valid until the release. */
const HttpHead *http_incoming(const HttpExchange *exchange);
/* From `end` on: the headers that followed the body, if any. Valid until the release. */
const HttpHead *http_trailers(const HttpExchange *exchange);
bool http_over_http2(const HttpExchange *exchange);

/*
 * While paused, neither `body` nor `end` runs. An exchange starts reading. While it has no handler,
 * all that happens waits for one.
 */
void http_set_reading(HttpExchange *exchange, bool reading);

/*
 * A server's response. After a 101 for a request with `upgrade`, on both sides, the bodies are the
 * raw bytes of the new protocol, and their ends are half-closes. So a server sees the `end` of such
 * a request only after it has answered; http_gather_body() declines the upgrade. For a client, an
 * http_send_end() before the 101 does not count. A head that is not valid fails the exchange, and
 * so does a body that differs from its `length`.
 */
void http_send_head(HttpExchange *exchange, const HttpHead *head);
/* The small pieces sent in one turn of the loop go out in one write. */
void http_send_body(HttpExchange *exchange, Bytes bytes);
void http_send_end(HttpExchange *exchange);
/* Ends with the headers of `trailers`. An empty body has none, nor in HTTP/1.1 a counted one. */
void http_send_trailers(HttpExchange *exchange, const HttpHead *trailers);
/* While true, stop producing and wait for `drained`. */
bool http_congested(const HttpExchange *exchange);

/*
 * Gives the exchange up; no handler runs afterwards. An outgoing message that was ended is still
 * delivered. One that was not is broken off, so that the peer cannot take it for whole.
 */
void http_exchange_release(HttpExchange *exchange);

/* A server's whole response, and the release. `content_type` may be NULL. */
void http_respond(HttpExchange *exchange, unsigned status, const char *content_type, Bytes body);

/*
 * Gathers the incoming body, then calls `done` once; `body` is valid during the call. The error is
 * STATUS_TOO_LARGE, as soon as that is known, or whatever failed. Replaces the handler, and leaves
 * none. Until `done`, a release frees what was gathered.
 */
typedef void (*HttpBodyCallback)(HttpExchange *exchange, Bytes body, const GError *error,
                                 void *data);
void http_gather_body(HttpExchange *exchange, size_t limit, HttpBodyCallback done, void *data);
