/* A new network policy for a sandbox that exists. On a worker. */
#pragma once

#include "control/egress/network.h"

/* Notes in the audit log the policy that a sandbox was created with, unless it is the default. */
bool network_note_initial(const Sandbox *sandbox, GError **error);

/* Makes a document as network_read() does. */
typedef json_t *NetworkReader(const char *tenant, json_t *settings, const json_t *earlier,
                              GError **error);

/* Returns the new document once it is durable and applied. A fault in `settings` changes nothing.
 */
json_t *network_change(const char *tenant, const char *id, NetworkReader *read, json_t *settings,
                       GError **error);
