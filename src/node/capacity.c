#include "node/capacity.h"

#include <sys/statvfs.h>

#include "base/error.h"
#include "node/node.h"

static GMutex mutex;
static uint64_t sandboxes, cpus, memory_mib;

static uint64_t memory_limit_mib(void)
{
    static uint64_t host_mib;
    if (host_mib == 0)
        host_mib = uv_get_total_memory() / MIB;
    return host_mib * node.config->memory_overcommit;
}

static uint64_t free_mib(const char *path)
{
    struct statvfs status;
    return statvfs(path, &status) == 0 ? status.f_bavail * status.f_frsize / MIB : 0;
}

/* A volume of Space's own is a sparse file, so the disk under it can fill first. */
static uint64_t free_disk_mib(void)
{
    uint64_t inside = free_mib(VOLUME_DIR), outside = free_mib(".");
    return MIN(inside, outside);
}

/* libuv's figure for free memory leaves out the page cache before its release 1.45. */
static uint64_t available_memory_mib(void)
{
    static const char key[] = "MemAvailable:";
    g_autofree char *text = NULL;
    const char *line =
        g_file_get_contents("/proc/meminfo", &text, NULL, NULL) ? strstr(text, key) : NULL;
    return line ? g_ascii_strtoull(line + strlen(key), NULL, 10) / KIB : 0;
}

bool capacity_memory_is_short(void)
{
    return available_memory_mib() / 2 < node.config->reserve_memory_mib;
}

bool capacity_disk_is_short(void)
{
    return free_disk_mib() / 2 < node.config->reserve_disk_mib;
}

bool capacity_check_disk(bool essential, GError **error)
{
    return free_disk_mib() >= node.config->reserve_disk_mib / (essential ? 4 : 1) ||
           fail(error, STATUS_NO_SPACE, "the node's disk is nearly full");
}

static const char *exceeded_limit(Resources resources)
{
    if (sandboxes >= node.config->max_sandboxes)
        return "it runs as many sandboxes as max_sandboxes allows";
    if (memory_mib + resources.memory_mib > memory_limit_mib())
        return "it has promised all the memory that memory_overcommit allows";
    if (cpus + resources.cpus > (uint64_t)g_get_num_processors() * node.config->cpu_overcommit)
        return "it has promised all the CPUs that cpu_overcommit allows";
    /* Overcommit is a promise on paper; the reserves keep the host itself alive. */
    if (available_memory_mib() < node.config->reserve_memory_mib)
        return "the host is out of memory";
    if (!capacity_check_disk(false, NULL))
        return "its disk is nearly full";
    return NULL;
}

static void add(Resources resources, int64_t sign)
{
    sandboxes += sign;
    cpus += sign * resources.cpus;
    memory_mib += sign * resources.memory_mib;
}

bool capacity_reserve(Resources resources, GError **error)
{
    LOCK_MUTEX(&mutex);
    const char *limit = exceeded_limit(resources);
    if (limit)
        return fail(error, STATUS_EXHAUSTED, "the node is full: %s", limit);
    add(resources, 1);
    return true;
}

void capacity_charge(Resources resources)
{
    LOCK_MUTEX(&mutex);
    add(resources, 1);
}

void capacity_release(Resources resources)
{
    LOCK_MUTEX(&mutex);
    add(resources, -1);
}

void capacity_describe(NodeInfo *info)
{
    LOCK_MUTEX(&mutex);
    info->sandboxes = (uint32_t)sandboxes;
    info->free_memory_mib = memory_limit_mib() - MIN(memory_mib, memory_limit_mib());
}
