#include "control/build/engine.h"

#include "base/error.h"
#include "base/log.h"
#include "control/build/job.h"
#include "control/control.h"
#include "control/lifecycle.h"

#define BUILDS_AT_ONCE 16
#define BUILDS_AT_ONCE_FOR_A_TENANT 4
#define MAX_BACKLOG 256
#define RENEWAL_US G_TIME_SPAN_SECOND

typedef struct {
    Job job;
    int64_t started_us;
    bool admitted; /* the workers have it */
    bool stopped;
} Run;

static Workers *workers;
static GMutex mutex;
static GCond has_runs;
static GList *runs; /* oldest first, and those that wait too */

static void work(void *data);

static void admit(Run *run)
{
    if (!run->admitted)
        workers_run(workers, work, NULL, run);
    run->admitted = true;
}

/* The tenant's oldest builds have its share of the workers. */
static void admit_share(const char *tenant)
{
    unsigned count = 0;
    for (const GList *item = runs; item && count < BUILDS_AT_ONCE_FOR_A_TENANT; item = item->next) {
        Run *run = item->data;
        if (g_str_equal(run->job.build->tenant, tenant)) {
            admit(run);
            count++;
        }
    }
}

static void kill_builder(void *id)
{
    lifecycle_kill(NULL, id, NULL);
}

static void keep(Run *run)
{
    const char *id = run->job.build->id;
    g_autoptr(GError) error = NULL;
    if (run->stopped)
        return;
    if (g_get_monotonic_time() - run->started_us > BUILD_MAX_HOURS * G_TIME_SPAN_HOUR)
        builds_fail(id, "", "the build took more than " G_STRINGIFY(BUILD_MAX_HOURS) " hours",
                    NULL);
    if (builds_renew(id, &error) || error_status(error) != STATUS_CONFLICT)
        return;
    run->stopped = true;
    char *builder = job_abort(&run->job);
    if (builder)
        workers_run(control.operations, kill_builder, g_free, builder);
    /* One that still waits needs a worker only to end. */
    admit(run);
}

static void *keep_leases(void *unused)
{
    for (;; g_usleep(RENEWAL_US)) {
        LOCK_MUTEX(&mutex);
        while (!runs)
            g_cond_wait(&has_runs, &mutex);
        for (const GList *item = runs; item; item = item->next)
            keep(item->data);
    }
    return NULL;
}

void engine_init(void)
{
    workers = workers_new(BUILDS_AT_ONCE);
    g_thread_unref(g_thread_new("builds", keep_leases, NULL));
}

static void record_failure(Journal *journal, const GError *failure)
{
    g_autofree char *reason = g_utf8_make_valid(failure->message, -1);
    g_autoptr(GError) error = NULL;
    if (!builds_fail(journal->build, journal->step, reason, &error) &&
        error_status(error) != STATUS_CONFLICT)
        log_warning("build %s: %s", journal->build, error->message);
}

static void work(void *data)
{
    Run *run = data;
    g_autoptr(GError) failure = NULL;
    if (!job_run(&run->job, &failure))
        record_failure(&run->job.journal, failure);

    LOCK_MUTEX(&mutex);
    runs = g_list_remove(runs, run);
    admit_share(run->job.build->tenant);
    build_free(run->job.build);
    recipe_free(run->job.recipe);
    g_mutex_clear(&run->job.mutex);
    g_free(run);
}

static bool is_full(void)
{
    LOCK_MUTEX(&mutex);
    return g_list_length(runs) >= BUILDS_AT_ONCE + MAX_BACKLOG;
}

bool engine_start(const Build *build, Recipe *recipe, GError **error)
{
    g_autoptr(Recipe) taken = recipe;
    if (is_full())
        return fail(error, STATUS_EXHAUSTED, "too many builds wait for their turn");
    g_autoptr(Build) own = builds_get(build->tenant, build->id, error);
    if (!own || !builds_begin(build->id, error))
        return false;

    Run *run = g_new0(Run, 1);
    run->job.journal.build = own->id;
    run->job.build = g_steal_pointer(&own);
    run->job.recipe = g_steal_pointer(&taken);
    run->started_us = g_get_monotonic_time();
    LOCK_MUTEX(&mutex);
    runs = g_list_append(runs, run);
    g_cond_signal(&has_runs);
    admit_share(build->tenant);
    return true;
}
