/*
 * Snapshots. Nodes and object storage hold them; the database lists only those that a user asked
 * for, which can have names and outlast their sandbox. On a worker.
 */
#pragma once

#include "control/store.h"

/* Of a sandbox that the caller holds. STATUS_CONFLICT unless it runs. */
bool snapshots_take_of(Sandbox *sandbox, bool memory, SnapshotReason reason, SnapshotInfo *info,
                       GError **error);

/* For a user. `name` may be ""; if another snapshot has it, it moves to this one. */
bool snapshots_take(const char *tenant, const char *id, bool memory, const char *name,
                    SnapshotInfo *info, GError **error);

/* An array of SnapshotInfo, newest first. */
GArray *snapshots_list(const char *tenant, const char *id, GError **error);

/*
 * Finds the ID for a snapshot's ID or name, and returns the sandbox that it would be of, which may
 * be killed. Only its node knows whether it exists.
 */
Sandbox *snapshots_find(const char *tenant, const char *name, char snapshot[NAME_SIZE],
                        GError **error);

bool snapshots_delete(const char *tenant, const char *name, GError **error);
