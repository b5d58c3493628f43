#include "guest/lifecycle.h"

#include <fcntl.h>
#include <linux/random.h>
#include <sys/ioctl.h>
#include <time.h>

#include "guest/cgroup.h"
#include "guest/connections.h"
#include "guest/defaults.h"
#include "guest/feed.h"
#include "guest/job.h"
#include "guest/journal.h"
#include "guest/kernel.h"
#include "guest/metrics.h"
#include "guest/network.h"
#include "guest/port.h"
#include "guest/process.h"
#include "guest/volume_file.h"
#include "guest/volume_link.h"
#include "guest/watch.h"

#define NS_PER_SECOND 1000000000

static enum {
    DORMANT,
    REHEARSING,
    ACTIVE,
    FROZEN,
} state;

static List postponed;
static void (*serve_postponed)(Call *call);

static GuestIdentity identity;
static bool rehearsed;
static int random_fd, root_fd;

void lifecycle_init(void)
{
    random_fd = kernel_open(AT_FDCWD, "/dev/urandom", O_WRONLY);
    root_fd = kernel_open(AT_FDCWD, "/", O_DIRECTORY);
}

bool lifecycle_is_awake(void)
{
    return state != DORMANT;
}

bool lifecycle_postpone(Call *call, void (*serve)(Call *call))
{
    if (state != FROZEN)
        return false;
    list_append(&postponed, &call->link);
    serve_postponed = serve;
    return true;
}

/* A call whose stream has gone was given up by the host, perhaps in another execution. */
static void release_postponed(void)
{
    while (postponed.first) {
        Call *call = LIST_HEAD_ITEM(&postponed, Call, link);
        link_remove(&call->link);
        if (call->stream)
            serve_postponed(call);
        else
            call_free(call);
    }
}

static bool set_clock(int64_t nanoseconds, Failure *failure)
{
    struct timespec time = {nanoseconds / NS_PER_SECOND, nanoseconds % NS_PER_SECOND};
    return clock_settime(CLOCK_REALTIME, &time) == 0 ||
           failure_from_errno(failure, "cannot set the clock");
}

/*
 * Added entropy would reach the generator only within a minute. The reseed draws a new key now
 * and advances its generation, which discards the per-CPU and the vDSO getrandom() states too.
 */
static bool reseed(Bytes seed, Failure *failure)
{
    if (seed.size != GUEST_SEED_SIZE)
        return failure_set(failure, STATUS_INVALID, "the seed must have %d bytes", GUEST_SEED_SIZE);
    struct {
        int bits, size;
        uint8_t bytes[GUEST_SEED_SIZE];
    } entropy = {8 * GUEST_SEED_SIZE, GUEST_SEED_SIZE};
    memcpy(entropy.bytes, seed.data, seed.size);
    if (ioctl(random_fd, RNDADDENTROPY, &entropy) < 0 || ioctl(random_fd, RNDRESEEDCRNG) < 0)
        return failure_from_errno(failure, "cannot reseed the random number generator");
    return true;
}

/* A rehearsal thaws its own cgroup, so that the kernel runs the same code as it will later. */
static bool thaw(bool rehearsal, Failure *failure)
{
    if (rehearsal && !cgroup_set_frozen(CGROUP_REHEARSAL, true, failure))
        return false;
    return cgroup_set_frozen(rehearsal ? CGROUP_REHEARSAL : CGROUP_WORKLOAD, false, failure);
}

static void forget_past(void)
{
    cgroup_end_rehearsal();
    processes_forget();
    watches_forget();
    journal_forget();
    metrics_forget();
}

void lifecycle_activate(Call *call)
{
    const GuestActivate *request = &call->request.activate;
    if (request->rehearsal && state >= ACTIVE) {
        call_fail(call, STATUS_CONFLICT, "a sandbox that runs cannot rehearse");
        return;
    }
    if (*identity.execution.sandbox && !execution_equal(&identity.execution, &request->execution))
        connections_abort();
    defaults_describe(request);
    Failure failure = {0};
    if (!reseed(request->seed, &failure) || !set_clock(request->realtime_ns, &failure) ||
        !network_set_hostname(request->hostname, &failure) ||
        !cgroup_limit_processes(request->max_processes, &failure) ||
        !thaw(request->rehearsal, &failure)) {
        call_conclude(call, &failure, NO_BYTES);
        return;
    }

    if (rehearsed)
        forget_past();
    rehearsed = request->rehearsal;
    state = rehearsed ? REHEARSING : ACTIVE;
    identity = rehearsed ? (GuestIdentity){0} : (GuestIdentity){request->execution};
    defaults_set(request);
    port_note_activity();
    journal_add(GUEST_LOG_INFO, "Sandbox activated", "generation",
                NUMBER_TEXT(identity.execution.generation), NULL);
    lifecycle_identify(call);
    feeds_stop_holding();
    release_postponed();
}

void lifecycle_thaw(Call *call)
{
    Failure failure = {0};
    if (state == FROZEN && set_clock(call->request.thaw.realtime_ns, &failure) &&
        cgroup_set_frozen(CGROUP_WORKLOAD, false, &failure))
        state = ACTIVE;
    call_conclude(call, &failure, NO_BYTES);
    if (state == ACTIVE)
        release_postponed();
}

void lifecycle_identify(Call *call)
{
    call_reply(call, &guest_identity_schema, &identity);
}

typedef struct {
    Job job;
    Call *call;
    Failure failure;
} Quiescing;

/* Only the root disk outlives the memory; a FUSE mount, with its server frozen, would hang. */
static void quiesce_work(void *data)
{
    Quiescing *quiescing = data;
    const GuestQuiesce *request = &quiescing->call->request.quiesce;
    if (request->freeze && !cgroup_wait_frozen(volume_link_is_awaited, &quiescing->failure))
        return;
    if (request->sync && syncfs(root_fd) < 0)
        failure_from_errno(&quiescing->failure, "cannot write the disk");
}

static void quiesce_done(void *data)
{
    auto_free Quiescing *quiescing = data;
    call_conclude(quiescing->call, &quiescing->failure, NO_BYTES);
}

/* Its processes stay, but belong to no command: the next activation forgets how they came. */
static void retire(void)
{
    state = DORMANT;
    identity = (GuestIdentity){0};
    rehearsed = true;
}

void lifecycle_quiesce(Call *call)
{
    Quiescing *quiescing = NEW(Quiescing);
    quiescing->job = (Job){quiesce_work, quiesce_done, quiescing, JOB_VITAL};
    quiescing->call = call;
    if (call->request.quiesce.freeze) {
        if (!cgroup_set_frozen(CGROUP_WORKLOAD, true, &quiescing->failure)) {
            quiesce_done(quiescing);
            return;
        }
        if (state == REHEARSING)
            cgroup_end_rehearsal();
        state = state >= ACTIVE ? FROZEN : DORMANT;
        if (call->request.quiesce.retire)
            retire();
    }
    volume_files_settle();
    job_start(&quiescing->job);
}

void lifecycle_status(Call *call)
{
    GuestStatus status = {.ready = state == ACTIVE,
                          .processes = (uint32_t)processes_running(),
                          .streams = (uint32_t)port_stream_count() - 1 - volume_link_is_up(),
                          .idle_ms = port_idle_ms(),
                          .cpu_us = cgroup_cpu_us(),
                          .activity = port_activity()};
    call_reply(call, &guest_status_schema, &status);
}
