#include "bench/baseline.h"

#include "base/error.h"
#include "bench/container.h"
#include "bench/pace.h"
#include "bench/usage.h"
#include "bench/workload.h"
#include "cli/say.h"

#define RUNC_SAMPLES 40
#define GVISOR_SAMPLES 20
#define RESTORE_SAMPLES 20
#define RUN_SAMPLES 10
#define SAVE_SAMPLES 15
#define LARGE_SAVE_SAMPLES 3
#define RATE_WINDOW_MS 8000

typedef bool Measure(Site *site, Figure *baselines, GError **error);

static bool measure_container(ContainerRuntime runtime, const char *key, size_t count,
                              Figure *figure, GError **error)
{
    Samples times = {0};
    if (!container_measure(runtime, count, &times, error))
        return false;
    *figure = figure_of(key, "ms", &times);
    return true;
}

static bool measure_runc(Site *site, Figure *baselines, GError **error)
{
    return measure_container(CONTAINER_RUNC, "runc", RUNC_SAMPLES, &baselines[BASELINE_RUNC],
                             error);
}

static bool measure_gvisor(Site *site, Figure *baselines, GError **error)
{
    return measure_container(CONTAINER_GVISOR, "gvisor", GVISOR_SAMPLES,
                             &baselines[BASELINE_GVISOR], error);
}

static StockVm *restore_and_run(const Stock *stock, const char *command, const char *expected,
                                GError **error)
{
    g_autoptr(StockVm) vm = stock_restore(stock, error);
    if (!vm || !stock_guest_activate(vm->guest, false, error) ||
        !stock_guest_run(vm->guest, command, expected, error))
        return NULL;
    return g_steal_pointer(&vm);
}

/* A migration copies all memory every time, so it is enough to write it once. */
static bool sample_saves(const Stock *stock, unsigned written_mib, size_t count, Samples *frozen,
                         Samples *durable, GError **error)
{
    g_autofree char *command = g_strdup_printf(WRITE_COMMAND, written_mib);
    g_autoptr(StockVm) vm = restore_and_run(stock, command, "", error);
    if (!vm)
        return false;
    while (frozen->count < count) {
        StockSave times;
        if (!stock_save(vm, &times, error) || !stock_guest_ping(vm->guest, 0, 0, error))
            return false;
        samples_add(frozen, times.frozen_ms);
        samples_add(durable, times.durable_ms);
    }
    return true;
}

static bool measure_save(Site *site, Figure *baselines, GError **error)
{
    Samples frozen = {0}, durable = {0};
    if (!sample_saves(site->stock, WRITTEN_MIB, SAVE_SAMPLES, &frozen, &durable, error))
        return false;
    baselines[BASELINE_FREEZE] = figure_of("freeze", "ms", &frozen);
    baselines[BASELINE_SAVE] = figure_of("save", "ms", &durable);
    return true;
}

static bool measure_large_freeze(Site *site, Figure *baselines, GError **error)
{
    Samples frozen = {0}, durable = {0};
    if (!sample_saves(site->stock, LARGE_WRITTEN_MIB, LARGE_SAVE_SAMPLES, &frozen, &durable, error))
        return false;
    baselines[BASELINE_FREEZE_LARGE] = figure_of("freeze.large", "ms", &frozen);
    return true;
}

static bool measure_restore(Site *site, Figure *baselines, GError **error)
{
    Samples times = {0};
    while (times.count < RESTORE_SAMPLES) {
        double start = pace_now();
        g_autoptr(StockVm) vm = stock_restore(site->stock, error);
        if (!vm)
            return false;
        samples_add_since(&times, start);
    }
    baselines[BASELINE_RESTORE] = figure_of("restore", "ms", &times);
    return true;
}

static bool measure_run(Site *site, Figure *baselines, GError **error)
{
    Samples times = {0}, sizes = {0};
    while (times.count < RUN_SAMPLES) {
        double start = pace_now(), mib = 0;
        g_autoptr(StockVm) vm = restore_and_run(site->stock, ECHO_COMMAND, ECHO_OUTPUT, error);
        samples_add_since(&times, start);
        if (!vm || !usage_add_pss_mib(vm->qemu->pid, &mib, error))
            return false;
        samples_add(&sizes, mib);
    }
    baselines[BASELINE_STOCK_RUN] = figure_of("stock_run", "ms", &times);
    baselines[BASELINE_STOCK] = figure_of("stock", "MiB", &sizes);
    return true;
}

typedef struct {
    const Stock *stock;
    GThread *thread;
    double rate;
    GError *error;
} Runner;

static void *keep_running(void *data)
{
    Runner *runner = data;
    double start = pace_now();
    unsigned runs = 0;
    for (; pace_now() < start + RATE_WINDOW_MS; runs++) {
        g_autoptr(StockVm) vm =
            restore_and_run(runner->stock, ECHO_COMMAND, ECHO_OUTPUT, &runner->error);
        if (!vm)
            break;
    }
    runner->rate = runs * 1000 / (pace_now() - start);
    return NULL;
}

static bool measure_rate(Site *site, Figure *baselines, GError **error)
{
    unsigned cores = g_get_num_processors();
    g_autofree Runner *runners = g_new0(Runner, cores);
    for (unsigned i = 0; i < cores; i++) {
        runners[i].stock = site->stock;
        runners[i].thread = g_thread_new("stock", keep_running, &runners[i]);
    }
    g_auto(Pending) outcome = {0};
    double rate = 0;
    for (unsigned i = 0; i < cores; i++) {
        g_thread_join(runners[i].thread);
        rate += runners[i].rate;
        pending_note(&outcome, runners[i].error);
        g_clear_error(&runners[i].error);
    }
    if (!pending_check(&outcome, error))
        return false;
    baselines[BASELINE_STOCK_RATE] = figure_single("stock_run.rate", "1/s", rate);
    return true;
}

static bool sample_pings(const Stock *stock, uint64_t up, uint64_t down, size_t count,
                         Samples *times, GError **error)
{
    g_autoptr(StockVm) vm = restore_and_run(stock, ECHO_COMMAND, ECHO_OUTPUT, error);
    if (!vm)
        return false;
    while (times->count < count) {
        double start = pace_now();
        if (!stock_guest_ping(vm->guest, up, down, error))
            return false;
        samples_add_since(times, start);
    }
    return true;
}

static bool measure_round_trip(Site *site, Figure *baselines, GError **error)
{
    Samples times = {0};
    if (!sample_pings(site->stock, 0, 0, MAX_SAMPLES, &times, error))
        return false;
    baselines[BASELINE_CHANNEL] = figure_of("channel", "ms", &times);
    return true;
}

static bool measure_throughput(Site *site, Figure *baselines, GError **error)
{
    Samples up = {0}, down = {0};
    if (!sample_pings(site->stock, TRANSFER_MIB * MIB, 0, TRANSFER_SAMPLES, &up, error) ||
        !sample_pings(site->stock, 0, TRANSFER_MIB * MIB, TRANSFER_SAMPLES, &down, error))
        return false;
    baselines[BASELINE_CHANNEL_UP] = figure_throughput("channel.up", TRANSFER_MIB, &up);
    baselines[BASELINE_CHANNEL_DOWN] = figure_throughput("channel.down", TRANSFER_MIB, &down);
    return true;
}

static const struct {
    const char *title;
    Measure *measure;
    bool in_container; /* else in stock QEMU */
} methods[BASELINE_COUNT] = {
    [BASELINE_RUNC] = {"runc", measure_runc, true},
    [BASELINE_GVISOR] = {"gvisor", measure_gvisor, true},
    [BASELINE_FREEZE] = {"freeze and save", measure_save},
    [BASELINE_SAVE] = {"freeze and save", measure_save},
    [BASELINE_FREEZE_LARGE] = {"freeze, of the large guest", measure_large_freeze},
    [BASELINE_RESTORE] = {"restore", measure_restore},
    [BASELINE_STOCK_RUN] = {"stock_run and stock", measure_run},
    [BASELINE_STOCK_RATE] = {"stock_run, on every core", measure_rate},
    [BASELINE_STOCK] = {"stock_run and stock", measure_run},
    [BASELINE_CHANNEL] = {"channel", measure_round_trip},
    [BASELINE_CHANNEL_UP] = {"channel, in bulk", measure_throughput},
    [BASELINE_CHANNEL_DOWN] = {"channel, in bulk", measure_throughput},
};

bool baseline_check(unsigned needs, GError **error)
{
    return (!(needs & NEEDS(RUNC)) || container_check(CONTAINER_RUNC, error)) &&
           (!(needs & NEEDS(GVISOR)) || container_check(CONTAINER_GVISOR, error));
}

bool baseline_measure(Site *site, unsigned needs, Figure baselines[BASELINE_COUNT], GError **error)
{
    for (Baseline baseline = 0; baseline < BASELINE_COUNT; baseline++) {
        if (!(needs & 1u << baseline) || baselines[baseline].key)
            continue;
        say("  baseline: %s", methods[baseline].title);
        if ((!methods[baseline].in_container && !site_stock(site, error)) ||
            !site_settle(site, error) || !methods[baseline].measure(site, baselines, error))
            return fail_context(error, "baseline %s", methods[baseline].title);
    }
    return true;
}
