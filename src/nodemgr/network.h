/*
 * A jail's network namespace holds the loopback device and the guest's tap, and no way out. Every
 * destination is local there, so what the gateway does not take is refused at once.
 */
#pragma once

#include "base/fd.h"

/* Notes this process's own network namespace. */
bool network_start(GError **error);

/* Moves this process into a new namespace, and returns its tap. Call network_return() either way.
 */
int network_enter_new(GError **error);
/* Sets up the new namespace. The tap can be handed on before this. */
bool network_configure(GError **error);
void network_return(void);

/* Asks the kernel for the peer of a Unix socket in the network namespace of `pidfd`. */
bool network_find_peer(int pidfd, uint64_t inode, uint64_t *peer, GError **error);
