/*
 * What every proxy does: two exchanges back to back, a client's and a server's. Each is read only
 * while the other can take more. The owner writes the heads, and the relay passes on the rest.
 */
#pragma once

#include "http/client.h"

typedef struct HttpRelay HttpRelay;

/* The first three may clear and free the relay. */
typedef struct {
    /* The response has begun. Send a head to the client. */
    void (*response)(HttpRelay *relay, const HttpHead *head);
    /* The server failed before that. Send the request again, or answer it. */
    void (*unanswered)(HttpRelay *relay, const GError *error);
    /* Nothing is left to do, or something failed. Clearing breaks off what is not whole. */
    void (*over)(HttpRelay *relay, const GError *error);

    /*
     * Optional, for an owner that changes the response's body. `pass_body` advances `input` past
     * what it has dealt with, and is called again when the client has room. `pass_end` ends it.
     */
    bool (*pass_body)(HttpRelay *relay, Bytes *input, GError **error);
    bool (*pass_end)(HttpRelay *relay, const HttpHead *trailers, GError **error);
} HttpRelayHandler;

/* The first member of its owner's state. To answer by itself, the owner takes `client` out. */
struct HttpRelay {
    HttpExchange *client, *server;
    bool answered;

    const HttpRelayHandler *handler;
    Buffer backlog; /* of the response, which `pass_body` has yet to take */
    bool upgraded, request_ended, response_ended;
};

/* Takes `client`, whose body waits until the request is sent. */
void http_relay_init(HttpRelay *relay, HttpExchange *client, const HttpRelayHandler *handler);
/* Releases both exchanges. */
void http_relay_clear(HttpRelay *relay);

void http_relay_send(HttpRelay *relay, HttpClient *connection, const HttpHead *head);
/* For an owner that has gathered the client's body: sends `body` in its place. */
void http_relay_send_whole(HttpRelay *relay, HttpClient *connection, const HttpHead *head,
                           Bytes body);

/* Whether a request may be sent again when a connection that was kept turns out to be dead. */
bool http_safe_to_repeat(const HttpHead *request);
