/* From a snapshot, or a disk, to a guest that runs and is verified, with its workload frozen. */
#pragma once

#include "node/snapshot.h"

/*
 * Starts a VMM on a copy of the snapshot's disk, at VM_DISK. It boots if the snapshot was opened
 * without memory. This returns while the VMM is still starting, so other work can go in between.
 */
Vm *restore_launch(const Snapshot *snapshot, bool background, GError **error);
bool restore_finish(Vm *vm, const Snapshot *snapshot, GError **error);

/* Boots `disk` itself, in a VM that is new from vm_new(). */
bool restore_boot(Vm *vm, int disk, Resources resources, const char *template, GError **error);

/*
 * Whether to try a new VM after so many attempts, and then clears the fault. An emulated guest may,
 * rarely, never answer after its boot. Nothing of a user's has run in it by then.
 */
bool restore_should_retry(GError **fault, unsigned attempts);
