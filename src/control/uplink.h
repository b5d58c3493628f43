/* Answers what nodes and gateways ask for their executions; see wire/uplink.h. */
#pragma once

#include "control/store.h"
#include "wire/link.h"
#include "wire/uplink.h"

/*
 * Runs on a worker, and must not take the sandbox's lock: its holder may be waiting for the guest
 * that asks. A gateway is not trusted, so neither is `body`.
 */
typedef bool UplinkHandler(const Sandbox *sandbox, Bytes body, Buffer *reply, GError **error);

/* On the loop: serves the node, whose ID outlives the channel, for as long as that lasts. */
void uplink_serve(Channel *channel, const char *node);
