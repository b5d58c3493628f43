/*
 * The side of an exchange that faces its carrier: an HTTP/1.1 connection or an HTTP/2 stream.
 * Private to this library. The owner and the carrier each hold a reference, and either may go
 * first.
 */
#pragma once

#include <netinet/in.h>

#include "base/loop.h"
#include "http/client.h"
#include "http/head.h"

/* None of these runs a handler. The exchange has checked what they are given. */
typedef struct {
    void (*send_continue)(void *carrier);
    void (*send_head)(void *carrier, const HttpHead *head);
    /* Returns whether the carrier is now congested; it then owes exchange_drained(). */
    bool (*send_body)(void *carrier, Bytes bytes);
    void (*send_end)(void *carrier, const HttpHead *trailers);
    /* So many bytes of the incoming body are no longer held. */
    void (*consumed)(void *carrier, size_t size);
    /* The owner wants nothing more. An outgoing message that has not ended never will. */
    void (*abandon)(void *carrier);
} CarrierOps;

typedef enum {
    OUTGOING_NOTHING,
    OUTGOING_BODY,
    OUTGOING_ENDED,
} Outgoing;

typedef struct {
    char address[INET6_ADDRSTRLEN];
    bool tls;
} HttpPeer;

typedef struct {
    HttpBodyCallback done;
    size_t limit;
    Buffer body;
} Gathering;

struct HttpExchange {
    const CarrierOps *ops;
    void *carrier; /* NULL once detached */
    const HttpHandler *handler;
    void *data;
    HttpPeer peer;
    bool is_client, http2;

    ReceivedHead incoming, trailers;
    Buffer held; /* body that came while the owner was not reading */
    Gathering gathering;
    bool paused;
    bool head_due, whole, end_delivered;

    Outgoing outgoing;
    int64_t unsent; /* of the announced length, or HTTP_UNKNOWN_LENGTH */
    bool bodiless;  /* the response's body is dropped, as for HEAD */
    bool congested;

    GError *error;
    bool silent; /* released, or its failure is reported */
    Deferred delivery;
};

/* Has both references. */
HttpExchange *exchange_new(const CarrierOps *ops, void *carrier);
HttpExchange *exchange_ref(HttpExchange *exchange);
void exchange_unref(HttpExchange *exchange);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpExchange, exchange_unref)

/* Drops the carrier's reference. With an error, the exchange fails, later. */
void exchange_detach(HttpExchange *exchange, const GError *error);

/* These run handlers, so they are called from the loop, never from a CarrierOps. */
void exchange_deliver(HttpExchange *exchange);
void exchange_receive(HttpExchange *exchange, Bytes body);
void exchange_drained(HttpExchange *exchange);

/* What a server's connection is doing, which decides how long it may take. */
typedef enum {
    PHASE_IDLE,
    PHASE_HEAD,
    PHASE_BUSY,
    PHASE_DISCARDING,  /* the body of a request that is already answered */
    PHASE_HALF_CLOSED, /* the client has finished sending, and has no answer yet */
    PHASE_CLOSED,      /* frees the service */
} Phase;

/* Joins one connection to its server. */
typedef struct Service Service;
struct Service {
    /* Takes the owner's reference. With `refusal`, the server answers by itself. */
    void (*request)(Service *service, HttpExchange *exchange, const GError *refusal);
    void (*enter)(Service *service, Phase phase);
    bool answers_half_closed;

    /* Set by the connection. It must reach PHASE_CLOSED before it returns. */
    void (*stop)(void *connection, const GError *reason);
    void *connection;
};

typedef struct {
    bool (*ready)(const HttpClient *client);
    /* Becomes the exchange's carrier, and sends the head, which is valid. */
    void (*request)(HttpClient *client, HttpExchange *exchange, const HttpHead *head);
    void (*free)(HttpClient *client);
} ClientOps;

/* The first member of a connection. */
struct HttpClient {
    const ClientOps *ops;
};
