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

/* Its marks are for one stretch of running. Only its job touches it while `busy`. */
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
    bool worked = has_worked_since(memory ? &track->checkpoint : &track->disk, status);
    bool saved =
        !worked || (guest_sync(sandbox->vm, error) &&
                    ((!memory && save_disk_matches(sandbox, sandbox->record.latest)) ||
                     save_take(sandbox, &(NodeSave){memory, REASON_ROLLING}, &info, error)));
    now.valid = saved;
    track->disk = now;
    if (memory)
        track->checkpoint = now;

    /* The freeze wakes each sleeping process for a moment, which is no reason for another. */
    GuestStatus after;
    if (memory && worked && saved && guest_status(sandbox->vm, &after, NULL))
        track->checkpoint.cpu_us = after.cpu_us;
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

static bool visit_guest(Track *track, Sandbox *sandbox, GError **error)
{
    GuestStatus status;
    if (!sandbox_get_running(&track->execution, sandbox, error) ||
        !guest_status(sandbox->vm, &status, error))
        return false;
    /* The thaw after a checkpoint may have failed. */
    if (!status.ready && !guest_thaw(sandbox->vm, &track->execution, error))
        return false;
    check_idle(track, sandbox, &status);
    return roll(track, sandbox, &status, error);
}

static bool visit(Track *track, GError **error)
{
    LOCK_NAME(track->execution.sandbox);
    Sandbox sandbox;
    if (!registry_get(track->execution.sandbox, &sandbox) ||
        !execution_equal(&sandbox.record.execution, &track->execution))
        return true;

    /* Thinning comes even after a failure, which may be for lack of space. */
    bool rolled = !sandbox_runs(&sandbox) || visit_guest(track, &sandbox, error);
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

static bool needs_visit(const Track *track, const Sandbox *sandbox)
{
    const Schedule *schedule = &sandbox->record.schedule;
    int64_t rested_ms = clock_ms() - track->visited_ms;
    if (!sandbox_runs(sandbox))
        return rested_ms >= LONGEST_REST_MS && !g_str_equal(track->thinned, sandbox->record.latest);
    if (rested_ms >= LONGEST_REST_MS || track->failed)
        return rested_ms >= LONGEST_REST_MS;
    return is_due(&track->disk, schedule->disk_snapshot_seconds) ||
           is_due(&track->checkpoint, schedule->checkpoint_seconds) ||
           (schedule->idle_pause_seconds > 0 &&
            rested_ms >= schedule->idle_pause_seconds * INT64_C(1000) / 4);
}

static Track *track_of(const char *id)
{
    Track *track = g_hash_table_lookup(tracks, id);
    if (!track) {
        track = g_new(Track, 1);
        *track = (Track){.stopped_ms = -1, .visited_ms = clock_ms()};
        g_hash_table_insert(tracks, g_strdup(id), track);
    }
    return track;
}

static void tend(const Sandbox *sandbox)
{
    const SandboxRecord *record = &sandbox->record;
    Track *track = track_of(record->execution.sandbox);
    track->seen = true;
    if (g_atomic_int_get(&track->busy))
        return;
    if (!execution_equal(&track->execution, &record->execution) ||
        track->stopped_ms != record->stopped_ms || !sandbox_runs(sandbox)) {
        track->execution = record->execution;
        track->stopped_ms = record->stopped_ms;
        track->disk = track->checkpoint = track->quiet = (Mark){clock_ms()};
    }
    if (needs_visit(track, sandbox)) {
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

static const SandboxRecord *first_paused_after(const GArray *all, int64_t time_ms)
{
    const SandboxRecord *first = NULL;
    for (unsigned i = 0; i < all->len; i++) {
        const SandboxRecord *record = &g_array_index(all, Sandbox, i).record;
        if (record->paused && record->stopped_ms > time_ms &&
            (!first || record->stopped_ms < first->stopped_ms))
            first = record;
    }
    return first;
}

/*
 * A paused sandbox's memory goes at once, and its files once they are in object storage. They are
 * asked for in turn, the longest paused first, so that one that cannot go holds up no other.
 */
static void relieve_pressure(const GArray *all)
{
    static int64_t asked_up_to_ms;
    const SandboxRecord *next = first_paused_after(all, asked_up_to_ms);
    if (!next)
        next = first_paused_after(all, -1);
    asked_up_to_ms = -1;
    if (!next || !(capacity_memory_is_short() || capacity_disk_is_short()))
        return;
    asked_up_to_ms = next->stopped_ms;
    sandbox_evict_one();
    report_sandbox(next->execution.sandbox, WISH_SUSPEND);
}

static void *run(void *unused)
{
    for (;;) {
        g_usleep(TICK_US);
        g_autoptr(GArray) all = registry_all();
        for (unsigned i = 0; i < all->len; i++)
            tend(&g_array_index(all, Sandbox, i));
        g_hash_table_foreach_remove(tracks, has_ended, NULL);
        relieve_pressure(all);
    }
    return NULL;
}

void schedule_start(void)
{
    tracks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    workers = workers_new(THREADS);
    g_thread_unref(g_thread_new("schedule", run, NULL));
}
