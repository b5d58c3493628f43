#include "bench/usage.h"

#include <time.h>

#include "base/buffer.h"
#include "base/error.h"

static char *read_proc(GPid pid, const char *name, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    g_autofree char *text = NULL;
    return g_file_get_contents(path, &text, NULL, error) ? g_strdup(text) : NULL;
}

Processes *usage_find_jailed(unsigned slot, Processes *except)
{
    /* A jail's cgroup is space-SLOT/SEAT-JAIL. */
    g_autofree char *pattern = g_strdup_printf("/space-%u/[0-9]+-", slot);
    g_autoptr(GRegex) jailed = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    Processes *found = g_hash_table_new(NULL, NULL);
    g_autoptr(GDir) listing = g_dir_open("/proc", 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        GPid pid = (GPid)g_ascii_strtoull(name, NULL, 10);
        g_autofree char *groups = pid > 0 ? read_proc(pid, "cgroup", NULL) : NULL;
        if (groups && g_regex_match(jailed, groups, 0, NULL) &&
            !(except && g_hash_table_contains(except, GINT_TO_POINTER(pid))))
            g_hash_table_add(found, GINT_TO_POINTER(pid));
    }
    return found;
}

bool usage_add_pss_mib(GPid pid, double *total, GError **error)
{
    static const char label[] = "\nPss:";
    g_autofree char *text = read_proc(pid, "smaps_rollup", error);
    if (!text)
        return false;
    const char *line = strstr(text, label);
    if (!line)
        return fail(error, STATUS_NOT_FOUND, "process %d shows no memory", pid);
    *total += g_ascii_strtod(line + strlen(label), NULL) * KIB / MIB;
    return true;
}

/* The ticks in /proc/PID/stat are too coarse for an idle guest. */
bool usage_add_cpu_ms(GPid pid, double *total, GError **error)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
        return fail(error, STATUS_NOT_FOUND, "process %d has ended", pid);
    *total += (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
    return true;
}

bool usage_sum(Processes *processes, UsageMeter *meter, double *total, GError **error)
{
    GHashTableIter each;
    g_hash_table_iter_init(&each, processes);
    *total = 0;
    for (void *pid; g_hash_table_iter_next(&each, &pid, NULL);)
        if (!meter(GPOINTER_TO_INT(pid), total, error))
            return false;
    return true;
}
