/*
 * A running guest's memory, seen from outside its VMM. It is a private mapping of an immutable
 * base, so the pages that were ever written are the anonymous ones. Their hashes tell which of them
 * have changed since the last checkpoint.
 */
#pragma once

#include "node/changes.h"
#include "node/vm.h"

typedef struct Memory Memory;

/* The VMM must have started. */
Memory *memory_open(Vm *vm, GError **error);
void memory_free(Memory *memory);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Memory, memory_free)

/* For changes_apply(), before the guest first runs. */
PageTarget memory_target(Memory *memory);

/* While the guest runs: if it has written much, saves that now, so that its freeze is short. */
bool memory_precopy(Memory *memory, Changes *changes, GError **error);
/* While it is frozen: takes the pages that differ from the VM's hashes, and updates those. */
bool memory_capture(Memory *memory, Changes *changes, GError **error);
/* It may run again: writes what the capture still holds. */
bool memory_flush(Memory *memory, Changes *changes, GError **error);
