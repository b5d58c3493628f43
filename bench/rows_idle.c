/* What a sandbox costs while it does nothing. */
#include "base/error.h"
#include "bench/pace.h"
#include "bench/rows.h"
#include "bench/workload.h"

#define MEMORY_SANDBOXES 100
#define CPU_SANDBOXES 10
/* A whole period of an idle guest's sampling of itself. */
#define CPU_WINDOW_MS 30000
#define CPU_LIMIT_PERCENT 0.15

/* Long enough for guests to finish what a command left to do, and for buffers to be trimmed. */
#define QUIET_MS 5000

Processes *bench_begin_census(Bench *bench, GError **error)
{
    if (!site_resize_pool(bench->site, 0, error) || !site_settle(bench->site, error))
        return NULL;
    return usage_find_jailed(bench->site->installation->slot, NULL);
}

Processes *bench_end_census(Bench *bench, Processes *before, unsigned sandboxes, GError **error)
{
    if (!pace_sleep(QUIET_MS, error))
        return NULL;
    g_autoptr(Processes) found = usage_find_jailed(bench->site->installation->slot, before);
    if (g_hash_table_size(found) >= sandboxes)
        return g_steal_pointer(&found);
    fail(error, STATUS_NOT_FOUND, "/proc shows only %u processes for %u sandboxes",
         g_hash_table_size(found), sandboxes);
    return NULL;
}

static Processes *start_idle(Bench *bench, unsigned count, GError **error)
{
    g_autoptr(Processes) before = bench_begin_census(bench, error);
    if (!before)
        return NULL;
    for (unsigned i = 0; i < count; i++) {
        E2bSandbox *sandbox = client_create(bench->client, error);
        if (!sandbox || !client_run(bench->client, sandbox, ECHO_COMMAND, ECHO_OUTPUT, error))
            return NULL;
    }
    return bench_end_census(bench, before, count, error);
}

bool bench_weigh_idle(Bench *bench, unsigned count, double *mib, GError **error)
{
    g_autoptr(Processes) idle = start_idle(bench, count, error);
    return idle && usage_sum(idle, usage_add_pss_mib, mib, error);
}

bool bench_idle_memory(Bench *bench, GError **error)
{
    double mib;
    if (!bench_weigh_idle(bench, MEMORY_SANDBOXES, &mib, error))
        return false;
    report_add(bench->report,
               row_at_most(figure_single("idle_memory", "MiB", mib / MEMORY_SANDBOXES), 1. / 4,
                           bench->baselines[BASELINE_STOCK]));
    return true;
}

bool bench_idle_cpu(Bench *bench, GError **error)
{
    g_autoptr(Processes) idle = start_idle(bench, CPU_SANDBOXES, error);
    double before, after, start = pace_now();
    if (!idle || !usage_sum(idle, usage_add_cpu_ms, &before, error) ||
        !pace_sleep(CPU_WINDOW_MS, error) || !usage_sum(idle, usage_add_cpu_ms, &after, error))
        return false;
    double percent = 100 * (after - before) / (pace_now() - start) / CPU_SANDBOXES;
    report_add(bench->report,
               row_below(figure_single("idle_cpu", "%", percent), CPU_LIMIT_PERCENT));
    return true;
}
