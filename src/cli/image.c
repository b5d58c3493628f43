#include "cli/image.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/random.h"
#include "cli/cache.h"
#include "cli/files.h"
#include "cli/recipes.h"
#include "cli/tool.h"
#include "wire/node.h"

#define DISK_FILE "disk.ext4"
#define STAMP_LENGTH 26

/* A new file reads as zeroes, so neither mke2fs nor the guest needs to clear its tables. */
#define MKE2FS                                                                    \
    "mke2fs", "-q", "-t", "ext4", "-T", "default", "-b", "4096", "-m", "1", "-E", \
        "assume_storage_prezeroed=1"

char *image_system_name(void)
{
    return cache_name("root", ARGUMENTS(BASE_PACKAGES, BASE_SETUP));
}

char *image_tree_path(void)
{
    g_autofree char *name = image_system_name();
    return cache_path(name, CACHE_TREE);
}

char *image_path(const char *id)
{
    return cache_path(id, DISK_FILE);
}

static bool build_tree(const CacheBuild *build, const void *data, GError **error)
{
    /* No two builds are alike, if only in their times. */
    char stamp[STAMP_LENGTH + 1];
    random_name(stamp, STAMP_LENGTH);
    return cache_bootstrap(build, "minbase", BASE_PACKAGES, CACHE_TREE, error) &&
           tool_run(ARGUMENTS("chroot", CACHE_TREE, "sh", "-c", BASE_SETUP), build->folder,
                    build->log, error) &&
           cache_write_stamp(build, stamp, error);
}

static bool build_disk(const CacheBuild *build, const void *size, GError **error)
{
    g_autofree char *tree = image_tree_path();
    return tool_run(ARGUMENTS(MKE2FS, "-d", tree, DISK_FILE, size), build->folder, build->log,
                    error);
}

char *image_prepare(unsigned disk_mib, GError **error)
{
    g_autofree char *name = image_system_name();
    if (!cache_ensure(name, "the base template's system", build_tree, NULL, error))
        return NULL;
    g_autofree char *stamp = cache_read_stamp(name, error);
    if (!stamp)
        return NULL;

    g_autofree char *size = g_strdup_printf("%um", disk_mib);
    g_autofree char *id = cache_name("base", ARGUMENTS(MKE2FS, stamp, size));
    if (!cache_ensure(id, "the base template's disk", build_disk, size, error))
        return NULL;
    return g_steal_pointer(&id);
}

/* It keeps its journal as it grows, so that has the size for a disk of the usual 10 GiB. */
bool image_ensure_blank(const char *folder, const char *log, GError **error)
{
    g_autofree char *path = g_build_filename(folder, BLANK_DISK_FILE, NULL);
    g_autofree char *draft = g_strconcat(path, ASIDE_SUFFIX, NULL);
    if (file_exists(path))
        return true;
    return tree_remove(draft, error) &&
           tool_run(ARGUMENTS(MKE2FS, "-J", "size=64", draft, G_STRINGIFY(BLANK_DISK_MIB) "m"),
                    folder, log, error) &&
           (chmod(draft, 0644) == 0 || fail_errno(error, "cannot set the mode of %s", draft)) &&
           file_publish(draft, path, error);
}
