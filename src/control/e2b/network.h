/* E2B's options for outbound traffic, to Space's network policy and back. */
#pragma once

#include "control/egress/change.h"

/* `settings` is the body of E2B's update call. Limits, which E2B does not have, are kept. */
NetworkReader e2b_network_read;

/* Adds allowInternetAccess to a sandbox's description, and the rest to its `network`. */
void e2b_network_describe(const json_t *document, json_t *description);
