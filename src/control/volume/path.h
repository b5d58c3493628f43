/* Paths within a volume, for callers with no kernel to walk them. On a worker. */
#pragma once

#include "control/volume/volume.h"

typedef struct {
    char *path;       /* from the volume's root, with no link, "." or ".." above the last name */
    const char *name; /* its last; empty for the root */
    uint64_t folder;  /* that has, or would have, that name */
    VolumeStat stat;  /* its inode is 0 if there is nothing */
} VolumePath;

void volume_path_clear(VolumePath *found);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VolumePath, volume_path_clear)

/*
 * Follows the symbolic links that stay within the volume; the last name's only if `follow`. Makes
 * missing folders above it like `parents`, unless that is NULL.
 */
bool volume_path_find(const Volume *volume, const char *path, bool follow,
                      const VolumeStat *parents, VolumePath *found, GError **error);

/* volume_serve() for the API. `data` may be NULL if the op gives none. */
bool volume_ask(const Volume *volume, VolumeRequest request, VolumeStat *stat, Buffer *data,
                GError **error);
