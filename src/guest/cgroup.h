/*
 * Where processes live. The daemon stays in the root cgroup, outside every limit.
 *
 *   workload        frozen and thawed as one; has all memory but the daemon's reserve
 *     main          has the process limit
 *     rescue        takes a command that `main` has no room for, so that it can clean up
 *     init.scope    systemd, if there is one; its slices and Docker's cgroups come beside it
 *   rehearsal       warm-up commands, while the workload stays frozen
 *
 * To every process the workload looks like the top, so what one creates is frozen with the rest.
 */
#pragma once

#include <stdint.h>

#include "guest/failure.h"

typedef enum {
    CGROUP_WORKLOAD,
    CGROUP_MAIN,
    CGROUP_RESCUE,
    CGROUP_REHEARSAL,
} Cgroup;

/* These three are for the boot, in this order, and die on failure. The workload starts frozen. */
void cgroup_create(bool all_controllers);
/* Optional. Moves the first process into the workload, where it freezes. */
void cgroup_adopt_init(void);
void cgroup_init(void);

int cgroup_descriptor(Cgroup cgroup);

/* 0 is no limit. */
bool cgroup_limit_processes(uint32_t limit, Failure *failure);
bool cgroup_set_frozen(Cgroup cgroup, bool frozen, Failure *failure);
/*
 * Blocks until every process of the workload has stopped, within a time limit. One that waits in
 * the kernel for the host cannot, since the host says nothing more; nor can it leave the kernel. So
 * the wait also ends once `excused` is true.
 */
bool cgroup_wait_frozen(bool (*excused)(void), Failure *failure);
/* Kills the warm-up commands, and whatever their login files have left running. */
void cgroup_end_rehearsal(void);
uint64_t cgroup_cpu_us(void);
