#include "cli/runtime.h"

#include <unistd.h>

#include "base/layout.h"
#include "cli/cache.h"
#include "cli/files.h"
#include "cli/kernel.h"
#include "cli/recipes.h"
#include "cli/tool.h"

#define UNPACKED_DIR "unpacked"
#define PACKED_KERNEL "/boot/vmlinuz"

/* Raise it when the same packages and daemon come to give another initramfs. */
#define INITRAMFS_VERSION "2"

typedef struct {
    const char *tree, *log;
    Bytes daemon;
} Parts;

char *runtime_entry_name(void)
{
    return cache_name("runtime", ARGUMENTS(RUNTIME_PACKAGES, RUNTIME_SETUP));
}

static bool build_entry(const CacheBuild *build, const void *data, GError **error)
{
    g_autofree char *unpacked = g_build_filename(build->folder, UNPACKED_DIR, NULL);
    g_autofree char *tree = g_build_filename(build->folder, CACHE_TREE, NULL);
    g_autofree char *bzimage = g_build_filename(tree, PACKED_KERNEL, NULL);
    g_autofree char *vmlinux = g_build_filename(tree, RUNTIME_KERNEL, NULL);
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    return cache_bootstrap(build, "extract", RUNTIME_PACKAGES, UNPACKED_DIR, error) &&
           tool_run(ARGUMENTS("sh", "-c", RUNTIME_SETUP), unpacked, build->log, error) &&
           tree_remove(unpacked, error) && kernel_unpack(bzimage, vmlinux, error) &&
           tree_remove(bzimage, error) && tree_hash(tree, sum, error) &&
           cache_write_stamp(build, g_checksum_get_string(sum), error);
}

bool runtime_prepare(GError **error)
{
    g_autofree char *name = runtime_entry_name();
    return cache_ensure(name, "the runtime, QEMU and the guest's kernel", build_entry, NULL, error);
}

static bool assemble(const char *path, const void *data, GError **error)
{
    const Parts *parts = data;
    g_autofree char *kernel = g_build_filename(parts->tree, RUNTIME_KERNEL, NULL);
    g_autofree char *initramfs = g_build_filename(path, RUNTIME_INITRAMFS, NULL);

    /* Hard links let all runtimes share one page cache. Only a trial tells whether they work. */
    g_autofree char *trial = g_build_filename(path, "trial", NULL);
    const char *method = link(kernel, trial) == 0 ? "--link" : "--reflink=auto";
    unlink(trial);

    return tool_run(ARGUMENTS("cp", "--archive", method, "--no-target-directory", parts->tree, "."),
                    path, parts->log, error) &&
           kernel_write_initramfs(parts->tree, parts->daemon, initramfs, error);
}

char *runtime_install(const char *runtimes, const char *daemon, const char *log, GError **error)
{
    g_autofree char *name = runtime_entry_name();
    g_autofree char *stamp = cache_read_stamp(name, error);
    g_autofree char *program = NULL;
    size_t size;
    if (!stamp || !g_file_get_contents(daemon, &program, &size, error))
        return NULL;

    g_autofree char *hash = g_compute_checksum_for_data(G_CHECKSUM_SHA256, (guchar *)program, size);
    g_autofree char *id = cache_name("runtime", ARGUMENTS(INITRAMFS_VERSION, stamp, hash));
    g_autofree char *path = g_build_filename(runtimes, id, NULL);
    g_autofree char *tree = cache_path(name, CACHE_TREE);
    if (!tree_ensure(path, 0755, assemble, &(Parts){tree, log, BYTES(program, size)}, error))
        return NULL;
    return g_steal_pointer(&id);
}
