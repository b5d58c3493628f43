/* A channel over a transport, on the event loop. */
#pragma once

#include "base/transport.h"
#include "wire/channel.h"
#include "wire/message.h"

/* Between the control plane and a node. */
#define LINK_MAX_STREAMS 262144

typedef struct Link Link;

typedef struct {
    /* As in ChannelHandler. */
    void (*request)(Stream *stream, const StreamRequest *request, void *data);
    /* The link is of no more use: free it. */
    void (*lost)(const GError *error, void *data);
    /* If set, a caller whose peer breaks the protocol begins a new session and says so here. */
    void (*restarted)(const char *fault, void *data);
} LinkHandler;

/* Takes the transport. A caller begins its session at once. */
Link *link_new(Transport *transport, ChannelRole role, size_t max_streams,
               const LinkHandler *handler, void *data);
/* Closes every stream as disconnected. Not from within the handler of one. */
void link_free(Link *link);
Channel *link_channel(Link *link);

typedef struct {
    uint8_t op;
    const Schema *schema; /* of `request`; NULL if there is none */
    const void *request;
    unsigned timeout_ms;
    GPtrArray *messages; /* gets each payload, as GBytes; if NULL they are dropped */
} LinkCall;

/*
 * From a worker: makes the call on `*link`, which only the loop reads and which may be NULL, and
 * waits for the close. The reply is appended to `reply`, unless NULL.
 */
bool link_call(Link *const *link, const LinkCall *call, Buffer *reply, GError **error);

static inline Bytes bytes_of_gbytes(GBytes *bytes)
{
    return g_bytes_get_size(bytes) ? BYTES(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes))
                                   : NO_BYTES;
}

/* The error that a stream was closed with, as valid text. NULL for STATUS_OK. */
GError *stream_error(Status status, Bytes payload);
/* Closes with the error, or with STATUS_OK for NULL. */
void stream_finish(Stream *stream, const GError *error);
void stream_send_message(Stream *stream, uint8_t tag, const Schema *schema, const void *message);
