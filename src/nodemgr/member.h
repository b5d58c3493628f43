/*
 * One process of a jail. It is process 1 of its pid namespace, so every other process of its user
 * ends with it. A pid and a user therefore name it safely, however pids are reused, and the node
 * manager need hold no descriptor for it.
 */
#pragma once

#include "wire/manager.h"

typedef struct {
    pid_t pid; /* 0 if it was never found */
    uid_t user;
} Member;

/* Whether `pid` is process 1 of a pid namespace, and whose. */
bool member_recognise(pid_t pid, uid_t *user);

/* No error if it is gone. */
void member_kill(const Member *member);

/* Moves this process into its network, until network_return(). */
bool member_enter_network(const Member *member, GError **error);

/*
 * Reads the facts from the kernel, and adds a pidfd for each member to `pidfds`. A gateway that has
 * gone has neither.
 */
bool member_inspect_all(const Member members[JAIL_MEMBER_COUNT], JailFacts *facts, FdList *pidfds,
                        GError **error);

/* Adds MEMORY_FD_* to `files`. */
bool member_open_memory(const Member *member, FdList *files, GError **error);
