#include "bench/container.h"

#include <sys/mount.h>

#include "base/error.h"
#include "bench/child.h"
#include "bench/pace.h"
#include "bench/site.h"
#include "cli/files.h"
#include "cli/image.h"
#include "cli/reply.h"
#include "cli/tool.h"

static const struct {
    const char *program, *package;
    const char *network; /* runc leaves its new namespace empty in any case */
} runtimes[] = {
    [CONTAINER_RUNC] = {"runc", "runc"},
    [CONTAINER_GVISOR] = {"runsc", "runsc", "--network=none"},
};

/* With a /dev of its own, so that the runtime makes no device in the cache. */
static const char specification[] =
    "{\"ociVersion\": \"1.0.2\", \"hostname\": \"sandbox\","
    " \"process\": {\"user\": {\"uid\": 0, \"gid\": 0}, \"args\": [\"/bin/true\"], \"cwd\": \"/\"},"
    " \"mounts\": [{\"destination\": \"/proc\", \"type\": \"proc\", \"source\": \"proc\"},"
    "              {\"destination\": \"/dev\", \"type\": \"tmpfs\", \"source\": \"tmpfs\"}],"
    " \"linux\": {\"namespaces\": [{\"type\": \"pid\"}, {\"type\": \"network\"},"
    "                            {\"type\": \"ipc\"}, {\"type\": \"uts\"}, {\"type\": "
    "\"mount\"}]}}";

static char *find_program(ContainerRuntime runtime, GError **error)
{
    char *path = g_find_program_in_path(runtimes[runtime].program);
    if (!path)
        fail(error, STATUS_NOT_FOUND, "a baseline needs the program %s; run `apt-get install %s`",
             runtimes[runtime].program, runtimes[runtime].package);
    return path;
}

bool container_check(ContainerRuntime runtime, GError **error)
{
    g_autofree char *program = find_program(runtime, error);
    return program != NULL;
}

static bool write_bundle(const char *folder, GError **error)
{
    g_autofree char *tree = image_tree_path();
    g_autofree char *path = g_build_filename(folder, "config.json", NULL);
    g_autoptr(json_t) config = json_loads(specification, 0, NULL);
    json_object_set_new(config, "root", json_pack("{s:s, s:b}", "path", tree, "readonly", true));
    return json_dump_file(config, path, 0) == 0 || fail_errno(error, "cannot write %s", path);
}

static GStrv command_line(ContainerRuntime runtime, const char *program, const char *folder,
                          const char *const *words)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, program, "--root", folder, runtimes[runtime].network, NULL);
    g_strv_builder_addv(builder, (const char **)words);
    return g_strv_builder_end(builder);
}

/* `folder` is both the bundle and the runtime's state. A run that ends well leaves no cgroup. */
static bool run_all(ContainerRuntime runtime, const char *folder, size_t count, Samples *times,
                    GError **error)
{
    g_autofree char *program = find_program(runtime, error);
    if (!program || !write_bundle(folder, error))
        return false;
    g_autofree char *id = g_path_get_basename(folder);
    g_auto(GStrv) run =
        command_line(runtime, program, folder, ARGUMENTS("run", "--bundle", folder, id));
    g_auto(GStrv) delete =
        command_line(runtime, program, folder, ARGUMENTS("delete", "--force", id));

    for (size_t i = 0; i <= count; i++) {
        double start = pace_now();
        if (!pace_check(error) || !child_run((const char *const *)run, error)) {
            child_run((const char *const *)delete, NULL);
            return false;
        }
        /* The first run reads the programs from disk. */
        if (i > 0)
            samples_add_since(times, start);
    }
    return true;
}

bool container_measure(ContainerRuntime runtime, size_t count, Samples *times, GError **error)
{
    g_autofree char *folder = site_make_folder(error);
    if (!folder)
        return false;
    bool measured = run_all(runtime, folder, count, times, error);

    /* Later releases of runsc keep an empty network namespace mounted there. */
    g_autofree char *namespace = g_build_filename(folder, "null-netns", NULL);
    umount2(namespace, MNT_DETACH | UMOUNT_NOFOLLOW);
    return tree_remove(folder, measured ? error : NULL) && measured;
}
