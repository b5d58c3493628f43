/* Snapshots and pause. See sandbox.h. After a failure the sandbox is as it was. */
#pragma once

#include "node/registry.h"

bool save_snapshot(const Execution *execution, const NodeSave *save, SnapshotInfo *info,
                   GError **error);
bool save_pause(const Execution *execution, const NodeSave *save, SnapshotInfo *info,
                GError **error);

/* Takes a snapshot of a sandbox that is synced, or has no VM. */
bool save_take(Sandbox *sandbox, const NodeSave *save, SnapshotInfo *info, GError **error);
/* Pauses one that runs, but leaves its streams open. */
bool save_freeze(Sandbox *sandbox, const NodeSave *save, SnapshotInfo *info, GError **error);

/* Protects its last checkpoint from thinning. False if it has none of its own. */
bool save_keep_checkpoint(const Sandbox *sandbox);

/* Whether its disk is still the very one in the snapshot. */
bool save_disk_matches(const Sandbox *sandbox, const char *snapshot);
