/*
 * Leads all that a guest sends, to whatever address and port, into sockets for its gateway. A BPF
 * program on the namespace's socket lookup does that, and needs no netfilter tables to set up or to
 * tear down. It goes with its descriptor, so without a gateway every connection is refused.
 */
#pragma once

#include "base/fd.h"

/* In a jail's network: adds GATEWAY_FD_TCP, _UDP, _PACKETS and _STEERING to `fds`, in this order.
 */
bool steer_open(FdList *fds, GError **error);
