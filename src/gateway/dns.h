/* The guest's name server. A query for a name that the policy denies goes no further. */
#pragma once

#include "base/transport.h"
#include "gateway/packet.h"

/* Whether traffic to this address is for it, whichever server the guest meant. */
bool dns_takes(struct sockaddr_in address);

void dns_serve_datagram(const Ends *ends, Bytes message);
/* Takes the transport. */
void dns_serve_stream(Transport *guest);
