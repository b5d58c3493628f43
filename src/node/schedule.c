#include "node/schedule.h"

#include "base/log.h"
#include "node/capacity.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/report.h"
#include "node/sandbox.h"
#include "node/save.h"
#include "node/thin.h"

#define TICK_US G_TIME_SPAN_SECOND
#define THREADS 8
/* Pauses and forks leave snapshots to thin even where none are taken on a schedule. */
#define LONGEST_REST_MS 60000
/* A workload that uses less than one part in this many of a core is idle. */
#define IDLE_CPU_DIVISOR 100

/* What the guest had done by some time. */
typedef struct {
    int64_t time_ms;
    uint64_t cpu_us, activity;
    bool valid;
} Mark;

/* For one stretch of running. Only its job touches it while `busy`. */
typedef struct {
    Execution execution;
    int64_t stopped_ms; /* of its record: changes with each pause */
    Mark disk, checkpoint, quiet;
    int64_t visited_ms;
    char thinned[NAME_SIZE]; /* its latest snapshot when they were last thinned */
    int busy;
    bool seen, failed;
} Track;

static GHashTable *tracks; /* the scheduler thread's */
static Workers *workers;

static int64_t clock_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

static bool is_due(const Mark *mark, uint32_t seconds)
{
    return seconds > 0 && clock_ms() - mark->time_ms >= seconds * INT64_C(1000) - TICK_US / 2000;
}

static bool has_worked_since(const Mark *mark, const GuestStatus *status)
{
    return !mark->valid || status->cpu_us != mark->cpu_us || status->activity != mark->activity;
}

static bool roll(Track *track, Sandbox *sandbox, const GuestStatus *status, GError **error)
{
    const Schedule *schedule = &sandbox->record.schedule;
    bool memory = is_due(&track->checkpoint, schedule->checkpoint_seconds);
    if (!memory && !is_due(&track->disk, schedule->disk_snapshot_seconds))
        return true;

    Mark now = {clock_ms(), status->cpu_us, status->activity, true};
    SnapshotInfo info;
    bool saved = !has_worked_since(memory ? &track->checkpoint : &track->disk, status) ||
                 (guest_sync(sandbox->vm, error) &&
                  ((!memory && save_disk_matches(sandbox, sandbox->record.latest)) ||
                   save_take(sandbox, &(NodeSave){memory, REASON_ROLLING}, &info, error)));
    now.valid = saved;
    track->disk = now;
    if (memory)
        track->checkpoint = now;
    return saved;
}

/* Idle is a whole period with no request, no open stream and next to no CPU time. */
static void check_idle(Track *track, const Sandbox *sandbox, const GuestStatus *status)
{
    uint32_t seconds = sandbox->record.schedule.idle_pause_seconds;
    uint64_t allowed_us = seconds * (uint64_t)G_USEC_PER_SEC / IDLE_CPU_DIVISOR;
    if (!track->quiet.valid || status->streams > 0 || status->activity != track->quiet.activity ||
        status->cpu_us - track->quiet.cpu_us > allowed_us)
        track->quiet = (Mark){clock_ms(), status->cpu_us, status->activity, true};
    else if (is_due(&track->quiet, seconds))
        report_sandbox(track->execution.sandbox, WISH_PAUSE);
}

static bool visit(Track *track, GError **error)
{
    LOCK_NAME(track->execution.sandbox);
    Sandbox sandbox;
    GuestStatus status;
    if (!registry_get(track->execution.sandbox, &sandbox) || !sandbox_runs(&sandbox) ||
        !execution_equal(&sandbox.record.execution, &track->execution))
        return true;
    if (!sandbox_get_running(&track->execution, &sandbox, error) ||
        !guest_status(sandbox.vm, &status, error))
        return false;
    /* The thaw after a checkpoint may have failed. */
    if (!status.ready && !guest_thaw(sandbox.vm, &track->execution, error))
        return false;
    check_idle(track, &sandbox, &status);

    /* Thinning comes even after a failure, which may be for lack of space. */
    bool rolled = roll(track, &sandbox, &status, error);
    bool changed = !g_str_equal(track->thinned, sandbox.record.latest);
    g_strlcpy(track->thinned, sandbox.record.latest, NAME_SIZE);
    return ((!changed && rolled) || thin_snapshots(&sandbox, rolled ? error : NULL)) && rolled;
}

static void run_visit(void *data)
{
    Track *track = data;
    g_autoptr(GError) error = NULL;
    track->failed = !visit(track, &error);
    Sandbox sandbox;
    if (track->failed && registry_get(track->execution.sandbox, &sandbox) && sandbox.vm)
        log_warning("sandbox %s: no rolling snapshot: %s", track->execution.sandbox,
                    error->message);
    track->visited_ms = clock_ms();
    g_atomic_int_set(&track->busy, false);
}

static bool needs_visit(const Track *track, const Schedule *schedule)
{
    int64_t rested_ms = clock_ms() - track->visited_ms;
    if (rested_ms >= LONGEST_REST_MS || track->failed)
        return rested_ms >= LONGEST_REST_MS;
    return is_due(&track->disk, schedule->disk_snapshot_seconds) ||
           is_due(&track->checkpoint, schedule->checkpoint_seconds) ||
           (schedule->idle_pause_seconds > 0 &&
            rested_ms >= schedule->idle_pause_seconds * INT64_C(1000) / 4);
}

static void tend(const SandboxRecord *record)
{
    Track *track = g_hash_table_lookup(tracks, record->execution.sandbox);
    if (track && g_atomic_int_get(&track->busy)) {
        track->seen = true;
        return;
    }
    if (!track || !execution_equal(&track->execution, &record->execution) ||
        track->stopped_ms != record->stopped_ms) {
        Mark now = {clock_ms()};
        track = g_new(Track, 1);
        *track =
            (Track){record->execution, record->stopped_ms, now, now, .visited_ms = now.time_ms};
        g_hash_table_replace(tracks, track->execution.sandbox, track);
    }
    track->seen = true;
    if (needs_visit(track, &record->schedule)) {
        g_atomic_int_set(&track->busy, true);
        workers_run(workers, run_visit, NULL, track);
    }
}

static gboolean has_ended(void *id, void *data, void *unused)
{
    Track *track = data;
    bool seen = track->seen;
    track->seen = false;
    return !seen && !g_atomic_int_get(&track->busy);
}

/* A paused sandbox's memory goes at once, and its files once they are in object storage. */
static void relieve_pressure(const GArray *all)
{
    const SandboxRecord *longest = NULL;
    for (unsigned i = 0; i < all->len; i++) {
        const SandboxRecord *record = &g_array_index(all, Sandbox, i).record;
        if (record->paused && (!longest || record->stopped_ms < longest->stopped_ms))
            longest = record;
    }
    if (!longest || !capacity_under_pressure())
        return;
    sandbox_evict_one();
    report_sandbox(longest->execution.sandbox, WISH_SUSPEND);
}

static void *run(void *unused)
{
    for (;;) {
        g_usleep(TICK_US);
        g_autoptr(GArray) all = registry_all();
        for (unsigned i = 0; i < all->len; i++)
            if (sandbox_runs(&g_array_index(all, Sandbox, i)))
                tend(&g_array_index(all, Sandbox, i).record);
        g_hash_table_foreach_remove(tracks, has_ended, NULL);
        relieve_pressure(all);
    }
    return NULL;
}

void schedule_start(void)
{
    tracks = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    workers = workers_new(THREADS);
    g_thread_unref(g_thread_new("schedule", run, NULL));
}
