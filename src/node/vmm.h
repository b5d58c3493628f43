/*
 * All that the node asks of a virtual machine monitor. Calls block, and belong on a worker.
 *
 * The VMM maps VMM_FD_MEMORY privately, so the file never changes and the pages that the guest has
 * written are the mapping's anonymous ones. Memory is therefore saved from outside (memory.h), and
 * the VMM saves only its devices.
 */
#pragma once

#include "node/machine.h"

typedef struct Vmm Vmm;

/* Fills in `devices` and `cpu`, for a guest that boots now. */
void vmm_describe(Machine *machine);

/*
 * Appends, as a TextList, the arguments that start the VMM with the guest frozen: ready to boot, or
 * else ready for vmm_load().
 */
void vmm_arguments(const Machine *machine, bool boot, Buffer *arguments);

/* What the VMM itself may use, besides the guest's memory. */
uint64_t vmm_memory_overhead(const Machine *machine);

/* `socket` is the path of what the VMM holds as VMM_FD_MONITOR. Connects on first use. */
Vmm *vmm_new(const char *socket);
void vmm_free(Vmm *vmm);
/* Whether a call has failed because the VMM is on its way out. */
bool vmm_has_ended(const Vmm *vmm);

/* Returns once the VMM has started, and so has mapped the memory. */
bool vmm_await(Vmm *vmm, GError **error);
/* Also finishes the disk's requests and flushes it. */
bool vmm_freeze(Vmm *vmm, GError **error);
bool vmm_thaw(Vmm *vmm, GError **error);
/* The state of the CPUs and devices of a frozen guest. */
bool vmm_save(Vmm *vmm, Buffer *state, GError **error);
bool vmm_load(Vmm *vmm, Bytes state, GError **error);
