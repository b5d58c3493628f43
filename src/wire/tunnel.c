#include "wire/tunnel.h"

#include "wire/guest.h"

#define MAX_STREAMS 16384

/* Has only what a link asks of a transport. */
typedef struct {
    Transport base;
    Stream *stream; /* NULL once the peer has closed it */
} Tunnel;

static void on_message(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    Transport *transport = data;
    if (payload.size > 0)
        transport->handler->received(payload, transport->data);
}

static void on_writable(Stream *stream, void *data)
{
    Transport *transport = data;
    transport->handler->drained(transport->data);
}

static void on_closed(Status status, Bytes payload, void *data)
{
    Tunnel *tunnel = data;
    g_autoptr(GError) error = stream_error(status, payload);
    tunnel->stream = NULL;
    tunnel->base.handler->ended(error, tunnel->base.data);
}

static void tunnel_write(Transport *transport, Bytes bytes)
{
    stream_send_chunks(((Tunnel *)transport)->stream, TAG_DATA, bytes);
}

static bool tunnel_congested(const Transport *transport)
{
    const Tunnel *tunnel = (const Tunnel *)transport;
    return !tunnel->stream || !stream_writable(tunnel->stream);
}

static void tunnel_set_reading(Transport *transport, bool reading)
{
    stream_set_reading(((Tunnel *)transport)->stream, reading);
}

static void tunnel_close(Transport *transport, bool flush)
{
    g_autofree Tunnel *tunnel = (Tunnel *)transport;
    if (tunnel->stream)
        stream_close(tunnel->stream, STATUS_CANCELLED, NO_BYTES);
}

static const StreamHandler stream_handler = {on_message, on_writable, on_closed};

Link *tunnel_new(Stream *stream, ChannelRole role, const LinkHandler *handler, void *data)
{
    static const TransportOps ops = {tunnel_write, tunnel_congested, tunnel_set_reading,
                                     .close = tunnel_close};
    Tunnel *tunnel = g_new(Tunnel, 1);
    *tunnel = (Tunnel){{&ops}, stream};
    stream_set_handler(stream, &stream_handler, tunnel);
    return link_new(&tunnel->base, role, MAX_STREAMS, handler, data);
}

Link *tunnel_open(Channel *channel, uint8_t op, ChannelRole role, const LinkHandler *handler,
                  void *data)
{
    StreamRequest request = {op, .window = CHANNEL_MAX_WINDOW};
    Stream *stream = stream_open(channel, &request, &stream_handler, NULL);
    return stream ? tunnel_new(stream, role, handler, data) : NULL;
}
