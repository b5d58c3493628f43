#include "control/reconciler.h"

#include "base/error.h"
#include "base/log.h"
#include "control/control.h"
#include "control/lifecycle.h"

#define THREADS 8
#define SUSPEND_THREADS 2
/* How soon a record that stays due is tried again. */
#define RETRY_MS 1000
/* Bounds the harm of a step of the wall clock. */
#define LONGEST_SLEEP_MS 10000

static GMutex mutex;
static GCond woken;
static int64_t next_ms = INT64_MAX;
static GHashTable *under_way; /* IDs */
static Workers *workers, *suspenders;

static void reconcile(void *id)
{
    g_autoptr(GError) error = NULL;
    if (!lifecycle_reconcile(id, &error) && error_status(error) != STATUS_NO_SANDBOX)
        log_warning("sandbox %s: %s", (char *)id, error->message);
    LOCK_MUTEX(&mutex);
    g_hash_table_remove(under_way, id);
}

/* An upload takes long, so it waits for a thread where it holds up no timeout and no recovery. */
static void sort_out(void *id)
{
    g_autoptr(Sandbox) sandbox = store_get(id, NULL);
    if (sandbox && sandbox->desired != STATE_RUNNING && sandbox->desired != STATE_DELETED &&
        sandbox->state != STATE_PAUSING && sandbox->state != STATE_ROLLING_BACK)
        workers_run(suspenders, reconcile, NULL, id);
    else
        reconcile(id);
}

static void dispatch_due(void)
{
    g_autoptr(GError) error = NULL;
    int64_t now = now_ms(), next;
    g_autoptr(GPtrArray) due = store_list_due(now, &next, &error);
    if (!due)
        log_warning("%s", error->message);
    reconciler_expect(!due || due->len > 0 ? MIN(next, now + RETRY_MS) : next);

    LOCK_MUTEX(&mutex);
    for (unsigned i = 0; due && i < due->len; i++) {
        if (g_hash_table_contains(under_way, due->pdata[i]))
            continue;
        char *id = g_steal_pointer(&due->pdata[i]);
        g_hash_table_add(under_way, id);
        workers_run(workers, sort_out, NULL, id);
    }
}

static void sleep_until_due(void)
{
    LOCK_MUTEX(&mutex);
    for (int64_t left; (left = next_ms - now_ms()) > 0;)
        g_cond_wait_until(&woken, &mutex,
                          g_get_monotonic_time() + MIN(left, LONGEST_SLEEP_MS) * 1000);
    next_ms = INT64_MAX;
}

static void *run(void *unused)
{
    for (;;) {
        dispatch_due();
        sleep_until_due();
    }
    return NULL;
}

void reconciler_start(void)
{
    if (workers)
        return;
    under_way = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    workers = workers_new(THREADS);
    suspenders = workers_new(SUSPEND_THREADS);
    g_thread_unref(g_thread_new("reconciler", run, NULL));
}

void reconciler_expect(int64_t due_ms)
{
    LOCK_MUTEX(&mutex);
    if (due_ms >= next_ms)
        return;
    next_ms = due_ms;
    g_cond_signal(&woken);
}

typedef struct {
    NodeSandbox report;
    int64_t heard_ms;
} Observation;

static void observe(void *data)
{
    Observation *observation = data;
    g_autoptr(GError) error = NULL;
    if (!lifecycle_observe(&observation->report, observation->heard_ms, &error) &&
        error_status(error) != STATUS_CONFLICT)
        log_warning("sandbox %s: %s", observation->report.execution.sandbox, error->message);
}

/* A wish may be dropped, since the node repeats it. */
void reconciler_observe(const NodeSandbox *sandbox)
{
    bool wish = sandbox->wish != WISH_NONE;
    /* A paused execution may have gone on since, but a crashed one never does. */
    Observation observation = {*sandbox, sandbox->crashed ? INT64_MAX : now_ms()};
    /* An end goes in turn, and so comes before the repair of a route that it has broken. */
    if (!wish)
        workers_run_in_turn(control.operations, sandbox->execution.sandbox, UINT_MAX, observe,
                            g_free, g_memdup2(&observation, sizeof observation));
    else if (workers_backlog(control.transfers) == 0)
        workers_run(control.transfers, observe, g_free,
                    g_memdup2(&observation, sizeof observation));
}

/* A record that the node has lost, wholly or in part, ended with its latest execution. */
static bool survey_one(const char *node, const char *id, const NodeSandbox *held, int64_t heard_ms,
                       GError **error)
{
    if (held && held->running)
        return true;
    g_autoptr(Sandbox) sandbox = store_get(id, error);
    if (!sandbox)
        return false;
    if (!g_str_equal(sandbox->execution.node, node))
        return true;
    NodeSandbox report = held ? *held : (NodeSandbox){.stopped_ms = now_ms(), .crashed = true};
    report.execution = sandbox->execution;
    return lifecycle_observe(&report, heard_ms, error);
}

/* A sandbox that the database does not know is left alone: its disk may be all that is left. */
bool reconciler_survey(const char *node, const GArray *sandboxes, int64_t heard_ms, GError **error)
{
    g_autoptr(GHashTable) held = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < sandboxes->len; i++) {
        NodeSandbox *sandbox = &g_array_index(sandboxes, NodeSandbox, i);
        g_hash_table_insert(held, sandbox->execution.sandbox, sandbox);
    }
    g_autoptr(GPtrArray) running = store_list_running(error);
    if (!running)
        return false;
    for (unsigned i = 0; i < running->len; i++)
        if (!survey_one(node, running->pdata[i], g_hash_table_lookup(held, running->pdata[i]),
                        heard_ms, error))
            return false;
    return true;
}
