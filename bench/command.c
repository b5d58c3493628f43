/* `space bench`: picks the rows, gives each its installation and baselines, and prints them. */
#include "cli/command.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "bench/pace.h"
#include "bench/rows.h"
#include "bench/workload.h"
#include "cli/host.h"
#include "cli/say.h"

typedef enum {
    GUEST_USUAL,
    GUEST_LARGE, /* always in a temporary installation */
    GUEST_SIZE_COUNT,
} GuestSize;

static const char *const settings[GUEST_SIZE_COUNT] = {
    [GUEST_USUAL] = "",
    [GUEST_LARGE] =
        "[sandbox]\nmemory_mib = " G_STRINGIFY(LARGE_MEMORY_MIB) "\n[node]\npool_size = 0\n",
};

typedef struct {
    const char *key;
    Benchmark *run;
    unsigned needs;
    GuestSize guest;
} Entry;

static const Entry entries[] = {
    {"create", bench_create, NEEDS(RUNC)},
    {"first_command", bench_first_command, NEEDS(GVISOR)},
    {"create_cold", bench_create_cold, NEEDS(RESTORE)},
    {"burst", bench_burst, NEEDS(RESTORE)},
    {"churn", bench_churn, NEEDS(STOCK_RUN) | NEEDS(STOCK_RATE)},
    {"call", bench_call, NEEDS(CHANNEL)},
    {"transfer", bench_transfer, NEEDS(CHANNEL_UP) | NEEDS(CHANNEL_DOWN)},
    {"checkpoint", bench_checkpoint, NEEDS(FREEZE) | NEEDS(SAVE)},
    {"checkpoint_large", bench_checkpoint_large, NEEDS(FREEZE_LARGE), GUEST_LARGE},
    {"fork", bench_fork, NEEDS(SAVE) | NEEDS(RESTORE)},
    {"fork_many", bench_fork_many, 0, GUEST_LARGE},
    {"rollback", bench_rollback, NEEDS(RESTORE)},
    {"pause", bench_pause, NEEDS(SAVE)},
    {"resume", bench_resume, NEEDS(RUNC)},
    {"egress", bench_egress},
    {"idle_memory", bench_idle_memory, NEEDS(STOCK)},
    {"idle_cpu", bench_idle_cpu},
};

typedef struct {
    bool chosen[G_N_ELEMENTS(entries)];
    Site *sites[GUEST_SIZE_COUNT];
    Bench bench;
    unsigned missing; /* keys that could not be measured */
} Run;

static void run_clear(Run *run)
{
    for (GuestSize size = 0; size < GUEST_SIZE_COUNT; size++)
        g_clear_pointer(&run->sites[size], site_free);
    report_free(run->bench.report);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Run, run_clear)

static bool choose_key(Run *run, const char *key, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(entries); i++) {
        if (g_str_equal(key, entries[i].key)) {
            run->chosen[i] = true;
            return true;
        }
        g_string_append_printf(known, "%s%s", i > 0 ? ", " : "", entries[i].key);
    }
    return fail(error, STATUS_INVALID, "there is no row \"%s\"; the keys are %s", key, known->str);
}

static bool choose(Run *run, const char *only, GError **error)
{
    if (only && !*only)
        return fail(error, STATUS_INVALID, "--only is empty");
    g_auto(GStrv) keys = g_strsplit(only ? only : "", ",", -1);
    for (char **key = keys; *key; key++)
        if (!choose_key(run, g_strstrip(*key), error))
            return false;

    unsigned needs = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(entries); i++) {
        run->chosen[i] |= !only;
        needs |= run->chosen[i] ? entries[i].needs : 0;
    }
    return host_check_root(error) && baseline_check(needs, error);
}

static bool enter_site(Run *run, GuestSize size, GError **error)
{
    /* The installation of the row before may still be filling its pool. */
    if (run->bench.site && !site_settle(run->bench.site, error))
        return false;
    if (!run->sites[size])
        run->sites[size] = site_start(settings[size], error);
    if (!run->sites[size])
        return false;
    run->bench.site = run->sites[size];
    run->bench.client = run->sites[size]->client;
    return true;
}

/* A row that fails is reported as missing. An error here ends the whole run. */
static bool measure(Run *run, const Entry *entry, GError **error)
{
    Bench *bench = &run->bench;
    if (!enter_site(run, entry->guest, error))
        return false;
    say("Measuring %s", entry->key);
    g_autoptr(GError) problem = NULL;
    bool measured = baseline_measure(bench->site, entry->needs, bench->baselines, &problem) &&
                    site_settle(bench->site, &problem) && entry->run(bench, &problem);
    if (!measured && pace_check(NULL)) {
        say("  failed: %s", problem->message);
        report_add(bench->report, row_missing(entry->key));
        run->missing++;
    }
    return site_reset(bench->site, error) && pace_check(error);
}

static void print_report(Bench *bench, bool json)
{
    for (Baseline baseline = 0; baseline < BASELINE_COUNT; baseline++)
        if (bench->baselines[baseline].key)
            report_add_baseline(bench->report, bench->baselines[baseline]);
    const char *accelerator = bench->site->installation->accelerator;
    g_autofree char *text = (json ? report_json : report_table)(bench->report, accelerator);
    fputs(text, stdout);
}

int command_bench(Invocation *invocation, GError **error)
{
    gboolean json = FALSE;
    g_autofree char *only = NULL;
    const GOptionEntry options[] = {
        {"json", 0, 0, G_OPTION_ARG_NONE, &json, "Print one JSON object, not a table"},
        {"only", 0, 0, G_OPTION_ARG_STRING, &only, "Measure only these rows", "KEY,KEY"},
        G_OPTION_ENTRY_NULL,
    };
    g_auto(Run) run = {.bench.report = report_new()};
    if (!command_parse(invocation, options, error) || !choose(&run, only, error))
        return EXIT_FAILURE;

    pace_catch_signals();
    if (invocation->dir) {
        run.sites[GUEST_USUAL] = site_join(invocation->dir, error);
        if (!run.sites[GUEST_USUAL])
            return EXIT_FAILURE;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(entries); i++)
        if (run.chosen[i] && !measure(&run, &entries[i], error))
            return EXIT_FAILURE;

    print_report(&run.bench, json);
    if (run.missing > 0)
        fail(error, STATUS_INTERNAL, "%u of the rows could not be measured", run.missing);
    return run.missing > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
