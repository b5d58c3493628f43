/*
 * The operator's address policy, for every connection that Space makes on a tenant's behalf. No
 * rule of a tenant's can widen it.
 */
#pragma once

#include <glib.h>

#include "base/ip.h"

/* Not private, loopback, link-local, reserved or a cloud's metadata, also within IPv6. */
bool reach_is_public(Ip ip);

/*
 * Whether the address is public and not this host's own, or else is among `opened`, which is the
 * setting allow_private. Asks the kernel's routing table, and sends nothing. From any thread.
 */
bool reach_permits(const char *opened, Ip ip, uint16_t port);

/* `opened` is a list of ADDRESS, CIDR, ADDRESS:PORT or [ADDRESS]:PORT. */
bool reach_check_opened(const char *opened, GError **error);
