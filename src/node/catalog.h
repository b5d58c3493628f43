/*
 * A sandbox's snapshots, wherever they are: in its folder, in object storage, or both. They outlast
 * the sandbox's stay on the node, and those of its user outlast the sandbox.
 */
#pragma once

#include "node/snapshot.h"

/* The folder of a snapshot, whose ID must be valid. */
char *catalog_path(const char *snapshot);
void catalog_new_id(const char *sandbox, char snapshot[NAME_SIZE]);

/* Both are of one in the folder. The disk is -1 if there is none, or `snapshot` is "". */
bool catalog_describe(const char *snapshot, SnapshotInfo *info, GError **error);
int catalog_open_disk(const char *snapshot);

/* An array of SnapshotRecord, newest first. Logs and skips one that is damaged. */
GArray *catalog_list(const char *tenant, const char *sandbox, GError **error);
bool catalog_describe_newest(const char *tenant, const char *sandbox, SnapshotInfo *info,
                             GError **error);

/* How many are in its folder. */
unsigned catalog_count_local(const char *sandbox);

typedef enum {
    LIST_READABLE,
    LIST_AND_TIDY, /* also removes what a crash has left of others */
    LIST_ALL,      /* fails if one cannot be read */
} ListMode;

/* Only those in its folder. */
GArray *catalog_list_local(const char *sandbox, ListMode mode, GError **error);

/* Fetches it first if it must. STATUS_NOT_FOUND if there is none. */
Snapshot *catalog_open(const char *tenant, const char *snapshot, uint32_t copies, GError **error);

/* Protects a snapshot in the folder from thinning, for this reason, unless it already is. */
bool catalog_keep(const char *snapshot, SnapshotReason reason, GError **error);

/* Stores all that object storage lacks. */
bool catalog_upload(const char *tenant, const char *sandbox, GError **error);
/* Renames the sandbox's folder, at a time when no snapshot in it is being opened. */
bool catalog_move_folder(const char *sandbox, const char *to, GError **error);

/* STATUS_NOT_FOUND if there was none. */
bool catalog_remove(const char *tenant, const char *snapshot, GError **error);
bool catalog_clear(const char *tenant, const char *sandbox, bool keep_user_snapshots,
                   GError **error);
