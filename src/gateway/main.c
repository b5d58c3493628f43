/*
 * The gateway is all the network that one execution has. Inbound, it admits port traffic. Outbound,
 * all that the guest sends arrives on sockets in the jail's network, which has no route out, and
 * what the policy allows is sent anew from this process's own network, the host's.
 */
#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/confine.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/socket.h"
#include "gateway/egress.h"
#include "gateway/ingress.h"
#include "gateway/uplink.h"
#include "wire/guest.h"
#include "wire/manager.h"
#include "wire/node.h"

static Link *bridge, *node;
static Ingress *ingress;

static void on_node_lost(const GError *error, void *unused)
{
    g_clear_pointer(&node, link_free);
}

static void on_node_request(Stream *stream, const StreamRequest *request, void *unused)
{
    if (request->op == GATEWAY_UPLINK)
        uplink_accept(stream);
    else if (request->op == GATEWAY_CONFIGURE)
        egress_configure(stream, request->payload);
    else if (request->op == GATEWAY_FLUSH)
        egress_flush(stream);
    else
        ingress_serve(stream, request, ingress);
}

static void on_node_connected(int fd, void *unused)
{
    static const LinkHandler handler = {on_node_request, on_node_lost};
    link_free(node);
    node = link_new(socket_transport_new(fd), CHANNEL_CALLEE, GUEST_MAX_STREAMS, &handler, NULL);
}

static void on_bridge_lost(const GError *error, void *unused)
{
    loop_stop();
}

int main(void)
{
    static const LinkHandler bridge_handler = {.lost = on_bridge_lost};
    static Listener *listener;

    log_start("gateway");
    loop_init();
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    g_autoptr(GError) error = NULL;
    if (!confine_to_network(&error))
        return log_fatal(error);

    bridge = link_new(socket_transport_new(GATEWAY_FD_BRIDGE), CHANNEL_CALLER, GUEST_MAX_STREAMS,
                      &bridge_handler, NULL);
    ingress = ingress_new(link_channel(bridge));
    listener = listener_new(GATEWAY_FD_LISTENER, on_node_connected, NULL);
    loop_run();
    listener_free(listener);
    return EXIT_SUCCESS;
}
