/* Snapshots, pause and suspend. See sandbox.h. After a failure the sandbox is as it was. */
#pragma once

#include "node/registry.h"

bool save_snapshot(const Execution *execution, const NodeSave *save, SnapshotInfo *info,
                   GError **error);
bool save_pause(const Execution *execution, const NodeSave *save, SnapshotInfo *info,
                GError **error);
bool save_suspend(const Execution *execution, const char *tenant, SnapshotInfo *info,
                  GError **error);

/* Refuses new work and pauses every sandbox. Returns whether all were saved whole. */
bool save_all(void);
/* Held by each start, so that none is under way or begins once save_all() does. NULL if too late. */
GRWLockReaderLocker *save_admit_start(GError **error);

/* Takes a snapshot of a sandbox that is synced, or has no VM. */
bool save_take(Sandbox *sandbox, const NodeSave *save, SnapshotInfo *info, GError **error);
/* Pauses one that runs, but leaves its streams open. */
bool save_freeze(Sandbox *sandbox, const NodeSave *save, SnapshotInfo *info, GError **error);

/* Whether its disk is still the very one in the snapshot. */
bool save_disk_matches(const Sandbox *sandbox, const char *snapshot);

/* Drops the automatic snapshots that retention.h does not keep. */
bool save_thin(const Sandbox *sandbox, GError **error);
