/*
 * The installation's cgroups: space-SLOT/NAME at the root of each hierarchy that holds one of the
 * controllers below, whether that is version 1 or 2.
 */
#pragma once

#include <stdio.h>

#include "wire/manager.h"

typedef enum {
    CONTROLLER_CPU,
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_COUNT,
} Controller;

typedef struct {
    char path[256];
    bool unified; /* version 2 */
} Hierarchy;

typedef struct {
    Hierarchy hierarchies[CONTROLLER_COUNT];
    size_t count;
    size_t home[CONTROLLER_COUNT]; /* each controller's hierarchy */
} CgroupMounts;

/* `table` is in the format of /proc/mounts. */
bool cgroup_find_mounts(FILE *table, CgroupMounts *mounts, GError **error);

/* Makes space-SLOT, or takes it over with all that is in it. */
bool cgroup_start(unsigned slot, GError **error);
/* Removes space-SLOT, which fails while it holds a group. */
bool cgroup_finish(GError **error);

/* The names of the groups that exist in any hierarchy. */
GStrv cgroup_list(void);
/* The group's processes, as pid_t. */
GArray *cgroup_processes(const char *name);

/* No error if it exists. */
bool cgroup_create(const char *name, GError **error);
/* Fails while a process is in the group. No error if there is no such group. */
bool cgroup_remove(const char *name, GError **error);

/* All but `background`. */
bool cgroup_set_limits(const char *name, const JailLimits *limits, GError **error);
bool cgroup_set_background(const char *name, bool background, GError **error);
/* Gives the group many times the CPU weight of its neighbours. */
bool cgroup_favour(const char *name, GError **error);

/*
 * Moving another process waits for an RCU grace period, so a child takes both of these ways in,
 * which do not. The parent opens the version 2 group for CLONE_INTO_CGROUP (-1 if there is none),
 * and the child joins the version 1 groups itself.
 */
bool cgroup_open_unified(const char *name, int *fd, GError **error);
bool cgroup_join_legacy(const char *name, GError **error);
