/* Files and folders, changed so that a crash leaves the old state or the new one. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

#define ROOT_USER ((uid_t)0)

/* Ends the name of whatever is not yet whole. */
#define ASIDE_SUFFIX ".partial"

/* Whether anything is at `path`, a broken link included. */
bool file_exists(const char *path);

/* Writes aside, syncs and renames. `owner` is also the group. Follows no link at `path`. */
bool file_replace(const char *path, Bytes contents, uid_t owner, mode_t mode, GError **error);

/* Makes `to` a plain file of root's with the contents of `from`. One that is so already stays. */
bool file_copy(const char *from, const char *to, mode_t mode, GError **error);

/* A durable rename. */
bool file_publish(const char *from, const char *to, GError **error);

/* Waits for an exclusive lock on `fd`, and says so if `holder` keeps it waiting. */
bool file_lock(int fd, const char *holder, GError **error);

/* Makes the folder if it is missing, and gives it this owner and mode. */
bool folder_ensure(const char *path, uid_t owner, mode_t mode, GError **error);

/* Follows no links and enters no other file system. A missing path is no error. */
bool tree_remove(const char *path, GError **error);

/* Fills the empty folder `path` for tree_ensure(). */
typedef bool (*TreeBuilder)(const char *path, const void *data, GError **error);

/*
 * Unless the folder exists, builds it aside, syncs it and moves it into place. So a folder that
 * exists is whole. The caller keeps other builders away.
 */
bool tree_ensure(const char *path, mode_t mode, TreeBuilder build, const void *data,
                 GError **error);

/* Adds the names, link targets and contents of a tree to `sum`. */
bool tree_hash(const char *path, GChecksum *sum, GError **error);
