/*
 * A paused guest call may still bring a window of bytes, and a paused transport must deliver none,
 * so those wait in `input`. All else that the owner hears of, and the freeing, happens in step(),
 * which runs from the loop.
 */
#include "control/port_transport.h"

#include "base/error.h"
#include "base/loop.h"
#include "control/guest_call.h"

/* How long a closed transport waits for the guest to take what was written. */
#define LINGER_MS 10000

typedef struct {
    Transport base;
    GuestCall *call; /* NULL once it is over */
    Deferred step;
    Timer *linger;
    Buffer input;
    Buffer early_output; /* written before the connection was made */
    GError *error;

    bool connected, reading, closed;
    bool output_ended, input_ended;
    bool told_hang_up, told_end;
} PortTransport;

static void end_call(PortTransport *port)
{
    g_clear_pointer(&port->call, guest_call_cancel);
    deferred_schedule(&port->step);
}

static void port_free(PortTransport *port)
{
    deferred_cancel(&port->step);
    g_clear_pointer(&port->linger, timer_free);
    buffer_clear(&port->input);
    buffer_clear(&port->early_output);
    g_clear_error(&port->error);
    g_free(port);
}

/* Runs at most one handler, after which anything may have changed. Returns whether it did. */
static bool tell_owner(PortTransport *port)
{
    const TransportHandler *handler = port->base.handler;
    void *data = port->base.data;

    if (port->reading && buffer_size(&port->input) > 0) {
        auto_buffer Buffer input = port->input;
        port->input = (Buffer){0};
        handler->received(buffer_bytes(&input), data);
    } else if (port->reading && port->input_ended && !port->told_end) {
        port->told_end = true;
        handler->ended(NULL, data);
    } else if (port->error && port->input_ended == port->told_end) {
        /* A message that came whole is not lost to a failure that followed it. */
        g_autoptr(GError) error = g_steal_pointer(&port->error);
        buffer_clear(&port->input);
        handler->ended(error, data);
    } else if (port->input_ended && !port->told_end && !port->told_hang_up && handler->hung_up) {
        port->told_hang_up = true;
        handler->hung_up(data);
    } else {
        return false;
    }
    return true;
}

static void step(void *data)
{
    PortTransport *port = data;
    while (!port->closed && port->base.handler && tell_owner(port))
        continue;
    if (port->closed && !port->call)
        port_free(port);
}

static bool port_congested(const Transport *transport)
{
    const PortTransport *port = (const PortTransport *)transport;
    if (!port->connected)
        return buffer_size(&port->early_output) > 0;
    return port->call && !guest_call_writable(port->call);
}

static void on_writable(void *data)
{
    PortTransport *port = data;
    const TransportHandler *handler = port->base.handler;
    if (!port->closed && handler && handler->drained && !port_congested(&port->base))
        handler->drained(port->base.data);
}

static void on_connected(PortTransport *port)
{
    bool was_congested = port_congested(&port->base);
    port->connected = true;
    if (was_congested)
        guest_call_send(port->call, TAG_DATA, buffer_bytes(&port->early_output));
    buffer_clear(&port->early_output);
    if (port->output_ended)
        guest_call_send(port->call, TAG_END, NO_BYTES);
    if (was_congested)
        on_writable(port);
}

static void on_data(PortTransport *port, Bytes bytes)
{
    if (port->closed) /* as with a socket, a peer that talks on learns that nobody listens */
        end_call(port);
    else if (!port->reading || buffer_size(&port->input) > 0)
        buffer_append(&port->input, bytes);
    else if (bytes.size > 0)
        port->base.handler->received(bytes, port->base.data);
}

static void on_message(uint8_t tag, Bytes payload, void *data)
{
    PortTransport *port = data;
    bool open = port->connected && !port->input_ended;

    if (tag == TAG_READY && !port->connected) {
        on_connected(port);
    } else if (tag == TAG_DATA && open) {
        on_data(port, payload);
    } else if (tag == TAG_END && open) {
        port->input_ended = true;
        deferred_schedule(&port->step);
    } else {
        fail(&port->error, STATUS_INTERNAL, "the guest sent a message out of turn");
        end_call(port);
    }
}

static void on_closed(Bytes reply, const GError *error, void *data)
{
    PortTransport *port = data;
    port->call = NULL;
    if (error) {
        port->error = g_error_copy(error);
        if (port->connected && error_status(error) == STATUS_UNAVAILABLE)
            port->error->code = STATUS_DISCONNECTED;
    } else if (!port->input_ended) {
        fail(&port->error, STATUS_DISCONNECTED, "the guest dropped the connection");
    }
    deferred_schedule(&port->step);
}

static void port_write(Transport *transport, Bytes bytes)
{
    PortTransport *port = (PortTransport *)transport;
    if (!port->call || port->output_ended)
        return;
    if (port->connected)
        guest_call_send(port->call, TAG_DATA, bytes);
    else
        buffer_append(&port->early_output, bytes);
}

static void port_set_reading(Transport *transport, bool reading)
{
    PortTransport *port = (PortTransport *)transport;
    if (port->reading == reading)
        return;
    port->reading = reading;
    if (port->call)
        guest_call_set_reading(port->call, reading);
    deferred_schedule(&port->step);
}

static void port_shutdown(Transport *transport)
{
    PortTransport *port = (PortTransport *)transport;
    if (port->call && port->connected && !port->output_ended)
        guest_call_send(port->call, TAG_END, NO_BYTES);
    port->output_ended = true;
}

static void on_linger_over(void *data)
{
    end_call(data);
}

static void port_close(Transport *transport, bool flush)
{
    PortTransport *port = (PortTransport *)transport;
    port->closed = true;
    if (!flush || !port->call) {
        end_call(port);
        return;
    }
    port_shutdown(transport);
    guest_call_set_reading(port->call, true);
    port->linger = timer_new(on_linger_over, port);
    timer_start(port->linger, LINGER_MS);
}

Transport *port_transport_dial(Route *route, unsigned port_number)
{
    static const TransportOps ops = {port_write, port_congested, port_set_reading, port_shutdown,
                                     port_close};
    static const GuestCallHandler handler = {on_message, on_writable, on_closed};

    PortTransport *port = g_new0(PortTransport, 1);
    port->base.ops = &ops;
    port->step = (Deferred){step, port};
    port->call = guest_call_start(route, GUEST_DIAL, &(GuestDial){port_number}, &handler, port);
    return &port->base;
}
