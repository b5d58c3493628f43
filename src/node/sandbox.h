/* The sandbox manager. Each operation runs on a worker, takes the sandbox's lock, and can be
 * repeated. */
#pragma once

#include "node/registry.h"

/* Adopts the sandboxes that an earlier node process left, and destroys jails that none owns. */
bool sandbox_adopt_all(GError **error);

bool sandbox_start(const Execution *execution, const NodeStart *start, GError **error);
bool sandbox_delete(const Execution *execution, GError **error);

/* Makes guest_channel() work for the execution. One that fails verification is ended. */
bool sandbox_connect(const Execution *execution, JailMember member, GError **error);

/* Refuses new sandboxes, and syncs and stops the others. Returns whether every disk is whole. */
bool sandbox_save_all(void);
