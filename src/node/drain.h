/* What the node does when Space is stopped. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Refuses new work and pauses every sandbox. Returns whether all were saved whole. */
bool drain_all(void);

/* Held by each start, so that none is under way once drain_all() saves. NULL if it is too late. */
GRWLockReaderLocker *drain_admit_start(GError **error);
