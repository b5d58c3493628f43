/* The disks that builders have left after their steps: a cache, on this node alone. On a worker. */
#pragma once

#include "node/snapshot.h"

/* Replaces any layer of that name. The builder runs on. */
bool layers_save(const Execution *builder, const char *name, GError **error);

/* Notes that it is in use. STATUS_NOT_FOUND if it is not cached. */
Snapshot *layers_open(const char *name, GError **error);

/* Removes those that were used longest ago, until the rest take no more than `budget` bytes. */
void layers_evict(uint64_t budget);
