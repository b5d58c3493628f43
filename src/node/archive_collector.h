/* Removes the stored objects that no manifest lists and nothing in this process has pinned. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Starts its thread, and a first collection. */
void collector_start(void);

/* Says that there may be something to collect. Returns at once. */
void collector_wake(void);

/* Collects now, on this thread. It goes on with whatever a failure leaves safe to do. */
bool collector_run(GError **error);
