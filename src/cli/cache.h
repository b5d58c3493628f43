/*
 * CACHE_DIR holds what takes long to make and is the same for every installation. An entry is a
 * folder, named after a hash of all that goes into it, and never changes once it exists.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Names another Debian mirror; its security archive is at the same URL plus "-security". */
#define MIRROR_VARIABLE "SPACE_DEBIAN_MIRROR"

/* The folder within an entry that holds a file system tree. */
#define CACHE_TREE "tree"

/* Where a builder works: an empty folder, and the log for its tools. */
typedef struct {
    const char *folder, *log;
} CacheBuild;

typedef bool (*CacheBuilder)(const CacheBuild *build, const void *data, GError **error);

/* `prefix`, a hyphen and a hash of the inputs. Satisfies name_is_valid(). */
char *cache_name(const char *prefix, const char *const *inputs);

/* The path of an entry, or of `file` within it unless that is NULL. Only root can enter one. */
char *cache_path(const char *name, const char *file);

/* Builds the entry unless it exists. `title` tells the user what is being built. */
bool cache_ensure(const char *name, const char *title, CacheBuilder builder, const void *data,
                  GError **error);

/* An entry's stamp tells its contents from those of another build of the same name. */
bool cache_write_stamp(const CacheBuild *build, const char *stamp, GError **error);
char *cache_read_stamp(const char *name, GError **error);

/* Returns a descriptor that holds the host-wide lock of this name, or -1. */
int cache_lock(const char *name, GError **error);

/* Puts Debian's `packages`, one a line, into `folder` within the build, as mmdebstrap's variant. */
bool cache_bootstrap(const CacheBuild *build, const char *variant, const char *packages,
                     const char *folder, GError **error);
