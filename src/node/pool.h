/*
 * VMs that are restored, warmed and frozen, so that a create only thaws one. The pool of `base` is
 * kept full; those of other templates follow their demand (demand.h). Refills take one VM at a
 * time, at the lowest priority, and never start while a sandbox is being started. `base` has a
 * thread of its own for them, since another template's guest may be slow on purpose.
 */
#pragma once

#include "node/snapshot.h"

void pool_start(const Snapshot *base);

/* On a worker: a running, verified guest that is not activated; from a pool if that has one. */
Vm *pool_take(const Snapshot *template, GError **error);

/* The template is leaving the node. Its VMs go soon after. */
void pool_drop(const char *template);

/* On a worker: sets the size of the pool of `base`, which no other exceeds, and ends the surplus.
 */
void pool_resize(unsigned size);
/* Of `base`. */
void pool_count(uint32_t *size, uint32_t *ready);
