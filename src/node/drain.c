#include "node/drain.h"

#include "base/error.h"
#include "base/log.h"
#include "base/workers.h"
#include "node/guest.h"
#include "node/sandbox.h"
#include "node/save.h"

#define SAVE_THREADS 4

static GRWLock starts;
static int closed;

GRWLockReaderLocker *drain_admit_start(GError **error)
{
    g_autoptr(GRWLockReaderLocker) admitted = g_rw_lock_reader_locker_new(&starts);
    if (!g_atomic_int_get(&closed))
        return g_steal_pointer(&admitted);
    fail(error, STATUS_UNAVAILABLE, "the node is stopping");
    return NULL;
}

/* If there is no room for its memory, its disk is still worth a sync. */
static void save_one(void *data, void *failures)
{
    const Execution *execution = data;
    LOCK_NAME(execution->sandbox);
    g_autoptr(GError) error = NULL;
    Sandbox sandbox;
    SnapshotInfo info;
    if (!registry_get(execution->sandbox, &sandbox) || !sandbox_runs(&sandbox) ||
        (sandbox_get_running(execution, &sandbox, &error) &&
         save_freeze(&sandbox, &(NodeSave){true, REASON_PAUSE}, &info, &error)))
        return;
    log_warning("cannot save sandbox %s: %s", execution->sandbox, error->message);
    g_atomic_int_inc((int *)failures);
    if (sandbox.vm)
        guest_freeze(sandbox.vm, true, NULL);
}

bool drain_all(void)
{
    g_atomic_int_set(&closed, true);
    g_rw_lock_writer_lock(&starts);
    g_rw_lock_writer_unlock(&starts);

    int failures = 0;
    g_autoptr(GArray) all = registry_all();
    GThreadPool *savers = g_thread_pool_new(save_one, &failures, SAVE_THREADS, FALSE, NULL);
    for (unsigned i = 0; i < all->len; i++)
        g_thread_pool_push(savers, &g_array_index(all, Sandbox, i).record.execution, NULL);
    g_thread_pool_free(savers, FALSE, TRUE);
    return failures == 0;
}
