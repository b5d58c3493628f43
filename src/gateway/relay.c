#include "gateway/relay.h"

typedef struct Side Side;

struct Side {
    Transport *transport;
    Side *other;
    bool is_server, ended;
};

static void on_received(Bytes bytes, void *data)
{
    Side *side = data;
    transport_write(side->other->transport, bytes);
    if (transport_congested(side->other->transport))
        transport_set_reading(side->transport, false);
}

static void on_drained(void *data)
{
    Side *side = data;
    transport_set_reading(side->other->transport, true);
}

static void on_ended(const GError *error, void *data)
{
    Side *side = data, *other = side->other;
    if (!error && !other->ended) {
        side->ended = true;
        transport_shutdown(other->transport);
        return;
    }
    /* An answer that has ended is whole, even if the server then takes no more. */
    if (error && !(side->is_server && side->ended))
        transport_abort(other->transport);
    else
        transport_close(other->transport);
    transport_close(side->transport);
    g_free(side);
    g_free(other);
}

void relay_start(Transport *guest, Transport *server)
{
    static const TransportHandler handler = {on_received, on_drained, on_ended};
    Side *inner = g_new(Side, 1), *outer = g_new(Side, 1);
    *inner = (Side){guest, outer};
    *outer = (Side){server, inner, .is_server = true};
    transport_start(guest, &handler, inner);
    transport_start(server, &handler, outer);
}
