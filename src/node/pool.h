/*
 * VMs of one template, restored, warmed and frozen, so that a create only thaws one. A thread of
 * its own refills the pool: one VM at a time, at the lowest priority, and never while a sandbox is
 * being started.
 */
#pragma once

#include "node/snapshot.h"

void pool_start(const Snapshot *template);

/* On a worker: a running, verified guest that is not activated; from the pool if it has one. */
Vm *pool_take(const Snapshot *template, GError **error);

/* On a worker. VMs beyond the new size are destroyed. */
void pool_resize(unsigned size);
void pool_count(uint32_t *size, uint32_t *ready);
