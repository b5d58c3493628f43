/*
 * The bridge owns the channel to one guest, for the life of one execution. It checks every frame
 * that the guest sends, and joins the streams of the node and the gateway onto that channel. It
 * outlives restarts of the node, which connects to it and verifies it anew.
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/confine.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/socket.h"
#include "bridge/console.h"
#include "wire/guest.h"
#include "wire/link.h"
#include "wire/manager.h"

#define MAX_LOGGED_RESTARTS 8

static Link *guest, *node, *gateway;

/* Once a guest has answered a freeze it has read all that was written, and can be saved. */
static void relay(Stream *stream, const StreamRequest *request, void *unused)
{
    GuestQuiesce quiesce;
    bool freezes = request->op == GUEST_QUIESCE &&
                   message_decode(&guest_quiesce_schema, request->payload, &quiesce) &&
                   quiesce.freeze;
    const GuestOpInfo *op = guest_op_info(request->op);
    stream_relay(stream, link_channel(guest), request);
    if (op && op->purpose == PURPOSE_LIFECYCLE)
        channel_hold_output(link_channel(guest), freezes);
}

static void relay_dial(Stream *stream, const StreamRequest *request, void *unused)
{
    if (request->op == GUEST_DIAL)
        relay(stream, request, NULL);
    else
        stream_fail(stream, STATUS_DENY, "a gateway may only reach ports");
}

static void forget_link(const GError *error, void *link)
{
    g_clear_pointer((Link **)link, link_free);
}

/* There is one node, so a new connection means that the last is of no more use. */
static void on_node_connected(int fd, void *unused)
{
    static const LinkHandler handler = {relay, forget_link};
    link_free(node);
    node = link_new(socket_transport_new(fd), CHANNEL_CALLEE, GUEST_MAX_STREAMS, &handler, &node);
}

/* The VMM shares this network, and could connect too. */
static void on_gateway_connected(int fd, void *unused)
{
    static const LinkHandler handler = {relay_dial, forget_link};
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 ||
        peer.uid != 0) {
        close(fd);
        return;
    }
    link_free(gateway);
    gateway =
        link_new(socket_transport_new(fd), CHANNEL_CALLEE, GUEST_MAX_STREAMS, &handler, &gateway);
}

/* Dropping the node makes it verify the new session before any request goes through. */
static void on_guest_restarted(const char *fault, void *unused)
{
    static unsigned restarts;
    if (++restarts <= MAX_LOGGED_RESTARTS)
        log_warning("began a new session with the guest, because %s", fault);
    forget_link(NULL, &node);
}

static void on_guest_lost(const GError *error, void *unused)
{
    console_log();
    loop_stop();
}

int main(void)
{
    static const LinkHandler guest_handler = {.lost = on_guest_lost,
                                              .restarted = on_guest_restarted};
    static Listener *listener, *gateways;

    log_start("bridge");
    loop_init();
    g_autoptr(GError) error = NULL;
    if (!confine_to_descriptors(&error))
        return log_fatal(error);

    console_start(BRIDGE_FD_CONSOLE);
    guest = link_new(socket_transport_new(BRIDGE_FD_CHANNEL), CHANNEL_GUEST_CALLER,
                     GUEST_MAX_STREAMS, &guest_handler, NULL);
    gateways = listener_new(BRIDGE_FD_GATEWAYS, on_gateway_connected, NULL);
    listener = listener_new(BRIDGE_FD_LISTENER, on_node_connected, NULL);
    loop_run();
    listener_free(listener);
    listener_free(gateways);
    return EXIT_SUCCESS;
}
