/* Starts programs without any privilege. The children of a batch set themselves up in parallel. */
#pragma once

#include "base/fd.h"

#define SPAWN_MAX_FDS 10

/* In Spawn.fds. */
#define SPAWN_DEV_NULL (-1)

typedef struct {
    const char *folder; /* looked up outside the child's root; NULL if `program` is inside it */
    const char *program;
    const char *const *arguments; /* after the program's name; may be NULL */
    const char *cgroup;
    int root; /* a mount namespace, which the child copies */
    uid_t user;
    int fds[SPAWN_MAX_FDS]; /* become 0, 1, 2... */
    int fd_count;
    int listener;       /* unless 0, which of those it calls listen() on, as its user */
    int blocked_signal; /* unless 0 */
    /*
     * A jailed child is process 1 of its own pid, IPC and UTS namespaces, and outlives the node
     * manager. Any other starts in SERVICE_DIR and dies with the node manager.
     */
    bool jailed;
} Spawn;

typedef struct {
    int reports[2]; /* a pipe: it ends once every child has executed, or brings an error */
    int null;
    int parent; /* a pidfd */
} SpawnBatch;

#define SPAWN_BATCH_INIT ((SpawnBatch){{-1, -1}, -1, -1})

bool spawn_batch_open(SpawnBatch *batch, GError **error);
void spawn_batch_clear(SpawnBatch *batch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SpawnBatch, spawn_batch_clear)

/* Returns the child's pid, or -1. It has this process's network namespace. */
pid_t spawn_start(SpawnBatch *batch, const Spawn *spawn, GError **error);

/* Waits until every child runs its program. After a failure the caller kills them all. */
bool spawn_wait(SpawnBatch *batch, GError **error);
