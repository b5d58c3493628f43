/*
 * Packets to the guest. A reply must come from the address that the guest sent to, and the gateway
 * cannot make sockets in the jail's network, so it writes them whole.
 */
#pragma once

#include <netinet/in.h>

#include "base/buffer.h"

typedef struct {
    struct sockaddr_in remote;
    in_port_t guest_port; /* in network order */
} Ends;

/* Both are best effort. */
void packet_send_datagram(const Ends *ends, Bytes payload);
/* Says that the port is closed, so that the guest need not wait. */
void packet_refuse(const Ends *ends);
