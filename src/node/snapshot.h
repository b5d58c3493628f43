/*
 * A guest saved in a folder: `manifest`, `devices`, and whole images of `memory` and `disk` that
 * share their unchanged blocks with what they came from. Nothing in it ever changes.
 */
#pragma once

#include "node/vm.h"

typedef struct {
    Machine machine;
    GBytes *devices;
    int memory, disk;
} Snapshot;

/* Freezes the VM and saves it. The folder appears only once all of it is durable. */
bool snapshot_save(Vm *vm, int memory_base, int disk, const char *dir, GError **error);

/* Fails if the snapshot cannot run on this node. */
Snapshot *snapshot_open(const char *dir, GError **error);
void snapshot_free(Snapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_free)

/* A running guest whose workload is still frozen, on a disk of its own at VM_DISK. */
Vm *snapshot_restore(const Snapshot *snapshot, bool background, GError **error);

/* For vm_path(): where a disk is until a sandbox takes it. */
#define VM_DISK "disk"
