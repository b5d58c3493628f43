/* A few threads that all callers share and take turns on, which also bounds their memory. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef bool (*ParallelStep)(void *data, size_t index, GError **error);

/* Runs `step` for each index below `count`, and waits. After a failure it starts no more. */
bool parallel_for(size_t count, ParallelStep step, void *data, GError **error);
