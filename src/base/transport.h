/*
 * A two-way stream of bytes on the event loop: a socket, TLS over another transport, or a stream
 * into a guest. HTTP and the channel protocol run over any of them.
 *
 * Handlers run only from the loop, never from inside a call made here, and may close the
 * transport. None runs after transport_close() or transport_abort().
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

typedef struct Transport Transport;

typedef struct {
    void (*received)(Bytes bytes, void *data);
    /* Optional. transport_congested() was true and is now false. */
    void (*drained)(void *data);
    /*
     * With no error, the peer has finished sending, and writing still works; an error may follow.
     * After an error nothing follows. The owner still closes the transport.
     */
    void (*ended)(const GError *error, void *data);
    /* Optional. While paused: the peer has finished sending. Its last bytes and `ended` wait. */
    void (*hung_up)(void *data);
    /* Optional. A TLS handshake has ended well. Runs before any bytes are delivered. */
    void (*secured)(void *data);
} TransportHandler;

typedef struct {
    void (*write)(Transport *transport, Bytes bytes);
    bool (*congested)(const Transport *transport);
    void (*set_reading)(Transport *transport, bool reading);
    void (*shutdown)(Transport *transport);
    void (*close)(Transport *transport, bool flush);
} TransportOps;

/* The first member of each implementation. */
struct Transport {
    const TransportOps *ops;
    const TransportHandler *handler;
    void *data;
};

/* Pauses or resumes reading. A paused transport delivers no bytes, but still reports errors. */
static inline void transport_set_reading(Transport *transport, bool reading)
{
    transport->ops->set_reading(transport, reading);
}

/* Starts reading. Call it again to hand the transport to another owner. */
static inline void transport_start(Transport *transport, const TransportHandler *handler,
                                   void *data)
{
    transport->handler = handler;
    transport->data = data;
    transport_set_reading(transport, true);
}

/* Sends at once what it can and queues the rest, so gather small pieces first. */
static inline void transport_write(Transport *transport, Bytes bytes)
{
    transport->ops->write(transport, bytes);
}

/* While true, a writer stops reading from its own source, and waits for `drained`. */
static inline bool transport_congested(const Transport *transport)
{
    return transport->ops->congested(transport);
}

/* Ends the sending direction after what is queued. */
static inline void transport_shutdown(Transport *transport)
{
    transport->ops->shutdown(transport);
}

/* Frees the transport, and still delivers what is queued, within a time limit. */
static inline void transport_close(Transport *transport)
{
    transport->ops->close(transport, true);
}

/* Frees the transport and drops what is queued. The peer sees a failure where it can. */
static inline void transport_abort(Transport *transport)
{
    transport->ops->close(transport, false);
}
