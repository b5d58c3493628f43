#include "nodemgr/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <mntent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "nodemgr/file.h"

/* The kernel's default period is 100 ms. */
#define QUOTA_MICROSECONDS_PER_PERCENT 1000

typedef enum {
    KNOB_MEMORY,
    KNOB_CPU_QUOTA,
    KNOB_CPU_WEIGHT,
    KNOB_CPU_IDLE,
    KNOB_TASKS,
} Knob;

static const char *const controller_names[] = {
    [CONTROLLER_CPU] = "cpu",
    [CONTROLLER_MEMORY] = "memory",
    [CONTROLLER_PIDS] = "pids",
};

static const struct {
    Controller controller;
    const char *legacy_file, *unified_file;
    unsigned legacy_scale;
} knobs[] = {
    [KNOB_MEMORY] = {CONTROLLER_MEMORY, "memory.limit_in_bytes", "memory.max", 1},
    [KNOB_CPU_QUOTA] = {CONTROLLER_CPU, "cpu.cfs_quota_us", "cpu.max", 1},
    [KNOB_CPU_WEIGHT] = {CONTROLLER_CPU, "cpu.shares", "cpu.weight", 10},
    [KNOB_CPU_IDLE] = {CONTROLLER_CPU, "cpu.idle", "cpu.idle", 1},
    [KNOB_TASKS] = {CONTROLLER_PIDS, "pids.max", "pids.max", 1},
};

static CgroupMounts host;
/* space-SLOT in each hierarchy. A child reaches its group through these from any root. */
static int parents[CONTROLLER_COUNT];
static char *parent_paths[CONTROLLER_COUNT];

static size_t add_hierarchy(CgroupMounts *mounts, const Hierarchy *hierarchy)
{
    for (size_t i = 0; i < mounts->count; i++)
        if (g_str_equal(mounts->hierarchies[i].path, hierarchy->path))
            return i;
    mounts->hierarchies[mounts->count] = *hierarchy;
    return mounts->count++;
}

bool cgroup_find_mounts(FILE *table, CgroupMounts *mounts, GError **error)
{
    Hierarchy legacy[CONTROLLER_COUNT] = {0}, unified = {.unified = true};
    for (const struct mntent *entry; (entry = getmntent(table));) {
        if (g_str_equal(entry->mnt_type, "cgroup2") && !*unified.path)
            g_strlcpy(unified.path, entry->mnt_dir, sizeof unified.path);
        for (Controller c = 0; c < CONTROLLER_COUNT; c++)
            if (g_str_equal(entry->mnt_type, "cgroup") && hasmntopt(entry, controller_names[c]) &&
                !*legacy[c].path)
                g_strlcpy(legacy[c].path, entry->mnt_dir, sizeof legacy[c].path);
    }

    *mounts = (CgroupMounts){0};
    for (Controller c = 0; c < CONTROLLER_COUNT; c++) {
        const Hierarchy *hierarchy = *legacy[c].path ? &legacy[c] : &unified;
        if (!*hierarchy->path)
            return fail(error, STATUS_UNSUPPORTED,
                        "no mounted cgroup hierarchy has the %s controller", controller_names[c]);
        mounts->home[c] = add_hierarchy(mounts, hierarchy);
    }
    return true;
}

static bool delegate(const char *group, Controller controller, GError **error)
{
    g_autofree char *path = g_build_filename(group, "cgroup.subtree_control", NULL);
    g_autofree char *change = g_strconcat("+", controller_names[controller], NULL);
    return file_set(AT_FDCWD, path, change, error);
}

static bool make_group(int folder, const char *path, GError **error)
{
    if (mkdirat(folder, path, 0755) < 0 && errno != EEXIST)
        return fail_errno(error, "cannot make the cgroup %s", path);
    return true;
}

static bool remove_group(int folder, const char *path, GError **error)
{
    if (unlinkat(folder, path, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return fail_errno(error, "cannot remove the cgroup %s", path);
    return true;
}

bool cgroup_start(unsigned slot, GError **error)
{
    FILE *table = setmntent("/proc/self/mounts", "r");
    if (!table)
        return fail_errno(error, "cannot read the mount table");
    bool found = cgroup_find_mounts(table, &host, error);
    endmntent(table);
    if (!found)
        return false;

    for (size_t i = 0; i < host.count; i++) {
        parent_paths[i] = g_strdup_printf("%s/space-%u", host.hierarchies[i].path, slot);
        if (!make_group(AT_FDCWD, parent_paths[i], error))
            return false;
        parents[i] = file_open(AT_FDCWD, parent_paths[i], O_PATH | O_DIRECTORY, error);
        if (parents[i] < 0)
            return false;
    }
    for (Controller c = 0; c < CONTROLLER_COUNT; c++) {
        const Hierarchy *hierarchy = &host.hierarchies[host.home[c]];
        if (hierarchy->unified && !(delegate(hierarchy->path, c, error) &&
                                    delegate(parent_paths[host.home[c]], c, error)))
            return false;
    }
    return true;
}

bool cgroup_finish(GError **error)
{
    for (size_t i = 0; i < host.count && parent_paths[i]; i++)
        if (!remove_group(AT_FDCWD, parent_paths[i], error))
            return false;
    return true;
}

GStrv cgroup_list(void)
{
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < host.count; i++) {
        DIR *folder = opendir(parent_paths[i]);
        if (!folder)
            continue;
        for (const struct dirent *entry; (entry = readdir(folder));)
            if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
                g_hash_table_add(names, g_strdup(entry->d_name));
        closedir(folder);
    }
    g_autofree char **borrowed = (char **)g_hash_table_get_keys_as_array(names, NULL);
    return g_strdupv(borrowed);
}

GArray *cgroup_processes(const char *name)
{
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autofree char *path = g_build_filename(parent_paths[0], name, "cgroup.procs", NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return pids;
    char *next = text;
    for (pid_t pid; (pid = (pid_t)strtol(next, &next, 10)) > 0;)
        g_array_append_val(pids, pid);
    return pids;
}

bool cgroup_create(const char *name, GError **error)
{
    for (size_t i = 0; i < host.count; i++)
        if (!make_group(parents[i], name, error))
            return false;
    return true;
}

bool cgroup_remove(const char *name, GError **error)
{
    for (size_t i = 0; i < host.count; i++)
        if (!remove_group(parents[i], name, error))
            return false;
    return true;
}

static bool set_file(size_t hierarchy, const char *name, const char *file, uint64_t value,
                     GError **error)
{
    g_autofree char *path = g_strconcat(name, "/", file, NULL);
    g_autofree char *text = g_strdup_printf("%" G_GUINT64_FORMAT, value);
    return file_set(parents[hierarchy], path, text, error);
}

static bool turn(const char *name, Knob knob, uint64_t value, GError **error)
{
    size_t home = host.home[knobs[knob].controller];
    if (host.hierarchies[home].unified)
        return set_file(home, name, knobs[knob].unified_file, value, error);
    return set_file(home, name, knobs[knob].legacy_file, value * knobs[knob].legacy_scale, error);
}

bool cgroup_set_limits(const char *name, const JailLimits *limits, GError **error)
{
    uint64_t quota = (uint64_t)limits->cpu_percent * QUOTA_MICROSECONDS_PER_PERCENT;
    return turn(name, KNOB_MEMORY, limits->memory_bytes, error) &&
           turn(name, KNOB_CPU_QUOTA, quota, error) && turn(name, KNOB_TASKS, limits->tasks, error);
}

bool cgroup_set_background(const char *name, bool background, GError **error)
{
    return turn(name, KNOB_CPU_IDLE, background, error);
}

bool cgroup_favour(const char *name, GError **error)
{
    /* The default is 100. */
    return turn(name, KNOB_CPU_WEIGHT, 2000, error);
}

bool cgroup_open_unified(const char *name, int *fd, GError **error)
{
    *fd = -1;
    for (size_t i = 0; i < host.count; i++)
        if (host.hierarchies[i].unified)
            return (*fd = file_open(parents[i], name, O_PATH | O_DIRECTORY, error)) >= 0;
    return true;
}

bool cgroup_join_legacy(const char *name, GError **error)
{
    for (size_t i = 0; i < host.count; i++)
        if (!host.hierarchies[i].unified && !set_file(i, name, "tasks", 0, error))
            return false;
    return true;
}
