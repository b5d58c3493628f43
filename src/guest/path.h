/* Paths as users give them, and whole trees. Those that touch the disk are for jobs. */
#pragma once

#include <dirent.h>

#include "guest/account.h"

/*
 * Makes `path` absolute: "~" and relative paths are under `home`. Repeated slashes and "." go.
 * ".." goes too, except in an absolute path, where a link before it decides what it means.
 */
char *path_resolve(const char *home, const char *path);
char *path_join(const char *folder, const char *name);
/* Of an absolute path. The root is its own parent. */
char *path_parent(const char *path);

/* Whether the name is neither "." nor "..". */
bool path_is_child(const char *name);
/* Whether `entry`, which is at `path`, is a folder and not a link to one. */
bool path_entry_is_folder(const char *path, const struct dirent *entry);

/* Makes the folder and those above it, as far as they are missing, for `owner`. */
bool path_make_folders(const char *path, const Account *owner, Failure *failure);
/* Removes a file or a whole tree, without following links. A missing path is no error. */
bool path_remove(const char *path, Failure *failure);

typedef struct {
    /* Optional. A folder that is kept may still lose what is in it. */
    bool (*keeps)(void *data, int folder, const char *name);
    void *data;
} PathFilter;

/*
 * path_remove() within an open folder; it sets errno. With a filter, mount points stay, as does
 * what it keeps, and the folders that hold them.
 */
bool path_prune(int folder, const char *name, const PathFilter *filter);
