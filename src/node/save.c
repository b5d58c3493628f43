#include "node/save.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "node/capacity.h"
#include "node/capture.h"
#include "node/catalog.h"
#include "node/extents.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/retention.h"
#include "node/sandbox.h"

#define SAVE_THREADS 4

static GRWLock starts;
static bool closed;

static const char *id_of(const Sandbox *sandbox)
{
    return sandbox->record.execution.sandbox;
}

static int open_disk(const Sandbox *sandbox, GError **error)
{
    g_autofree char *path = registry_path(id_of(sandbox), SANDBOX_DISK);
    return storage_open(path, O_RDONLY, error);
}

/* -1 if it is not on this node. */
static int open_snapshot_disk(const char *snapshot)
{
    if (!*snapshot)
        return -1;
    g_autofree char *dir = catalog_path(snapshot);
    g_autofree char *path = g_build_filename(dir, SNAPSHOT_DISK, NULL);
    return storage_open(path, O_RDONLY, NULL);
}

static int open_parent_disk(const Sandbox *sandbox)
{
    int disk = open_snapshot_disk(sandbox->record.latest);
    g_autofree char *template =
        g_build_filename(TEMPLATES_DIR, sandbox->record.vm.template, SNAPSHOT_DISK, NULL);
    return disk >= 0 ? disk : storage_open(template, O_RDONLY, NULL);
}

bool save_disk_matches(const Sandbox *sandbox, const char *snapshot)
{
    auto_fd int disk = open_disk(sandbox, NULL);
    auto_fd int saved = open_snapshot_disk(snapshot);
    uint64_t differing;
    return disk >= 0 && saved >= 0 && extents_differing_size(disk, saved, &differing, NULL) &&
           differing == 0;
}

static bool take(Sandbox *sandbox, const NodeSave *save, bool stay_frozen, SnapshotInfo *info,
                 GError **error)
{
    SandboxRecord *record = &sandbox->record;
    bool essential = save->reason != REASON_ROLLING && save->reason != REASON_USER;
    auto_fd int disk = capacity_check_disk(essential, error) ? open_disk(sandbox, error) : -1;
    if (disk < 0)
        return false;
    auto_fd int parent_disk = open_parent_disk(sandbox);

    Capture capture = {sandbox->vm, disk, parent_disk,
                       .record = {.info = {.reason = save->reason,
                                           .generation = record->execution.generation},
                                  .machine = record->vm.machine,
                                  .execution = record->execution}};
    catalog_new_id(id_of(sandbox), capture.record.info.id);
    g_strlcpy(capture.record.info.parent, record->latest, NAME_SIZE);
    g_strlcpy(capture.record.template, record->vm.template, NAME_SIZE);
    g_autofree char *dir = catalog_path(capture.record.info.id);
    capture.dir = dir;
    if (!(save->memory ? capture_all(&capture, stay_frozen, error) : capture_disk(&capture, error)))
        return fail_context(error, "cannot take a snapshot");

    *info = capture.record.info;
    g_strlcpy(record->latest, info->id, NAME_SIZE);
    if (save->memory)
        g_strlcpy(record->checkpoint, info->id, NAME_SIZE);
    return true;
}

/* An older record only makes a recovery more cautious, so the snapshot stands either way. */
static void note(const Sandbox *sandbox)
{
    g_autoptr(GError) error = NULL;
    if (!registry_update(sandbox, &error))
        log_warning("sandbox %s: %s", id_of(sandbox), error->message);
}

bool save_take(Sandbox *sandbox, const NodeSave *save, SnapshotInfo *info, GError **error)
{
    if (!take(sandbox, save, false, info, error))
        return false;
    note(sandbox);
    return true;
}

bool save_snapshot(const Execution *execution, const NodeSave *save, SnapshotInfo *info,
                   GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    return sandbox_get_running(execution, &sandbox, error) && guest_sync(sandbox.vm, error) &&
           save_take(&sandbox, save, info, error);
}

/* With no memory to hold them, the last writes must be synced after the freeze. */
static bool take_disk_frozen(Sandbox *sandbox, const NodeSave *save, SnapshotInfo *info,
                             GError **error)
{
    if (guest_freeze(sandbox->vm, true, error) && take(sandbox, save, true, info, error))
        return true;
    guest_thaw(sandbox->vm, &sandbox->record.execution, NULL);
    return false;
}

bool save_freeze(Sandbox *sandbox, const NodeSave *save, SnapshotInfo *info, GError **error)
{
    if (!(save->memory ? guest_sync(sandbox->vm, error) && take(sandbox, save, true, info, error)
                       : take_disk_frozen(sandbox, save, info, error)))
        return false;
    sandbox->record.paused = true;
    sandbox->record.stopped_ms = now_ms();
    note(sandbox);
    return true;
}

static bool check_idle(const Sandbox *sandbox, GError **error)
{
    GuestStatus status;
    return guest_status(sandbox->vm, &status, error) &&
           ((status.streams == 0 &&
             status.idle_ms >= sandbox->record.schedule.idle_pause_seconds * UINT64_C(1000)) ||
            fail(error, STATUS_CONFLICT, "the sandbox is no longer idle"));
}

static bool describe(const char *snapshot, SnapshotInfo *info, GError **error)
{
    g_autofree char *dir = catalog_path(snapshot);
    SnapshotRecord record;
    if (!snapshot_load(dir, &record, error))
        return false;
    *info = record.info;
    return true;
}

bool save_pause(const Execution *execution, const NodeSave *save, SnapshotInfo *info,
                GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    if (registry_get(execution->sandbox, &sandbox) && sandbox.record.paused &&
        execution_equal(&sandbox.record.execution, execution))
        return describe(sandbox.record.latest, info, error);

    if (!sandbox_get_running(execution, &sandbox, error) ||
        (save->only_if_idle && !check_idle(&sandbox, error)) ||
        !save_freeze(&sandbox, save, info, error))
        return false;
    if (save->memory)
        guest_end_streams(sandbox.vm);
    else
        sandbox_end_vm(&sandbox, false, NULL);
    return true;
}

/* What a snapshot alone holds: its layer, and the blocks that the next one no longer has. */
static uint64_t cost_of(const SnapshotInfo *info, int disk, int newer_disk)
{
    uint64_t blocks = 0;
    if (disk < 0)
        return 0;
    extents_differing_size(disk, newer_disk, &blocks, NULL);
    return info->memory_bytes + blocks;
}

bool save_thin(const Sandbox *sandbox, GError **error)
{
    const SandboxRecord *record = &sandbox->record;
    g_autoptr(GArray) records = catalog_list(record->tenant, id_of(sandbox), error);
    if (!records)
        return false;

    g_autofree Candidate *candidates = g_new0(Candidate, records->len);
    auto_fd int newer_disk = open_disk(sandbox, NULL);
    for (unsigned i = 0; i < records->len; i++) {
        const SnapshotInfo *info = &g_array_index(records, SnapshotRecord, i).info;
        auto_fd int disk = open_snapshot_disk(info->id);
        candidates[i] = (Candidate){info, info->reason < REASON_USER ? cost_of(info, disk, newer_disk) : 0,
                                    g_str_equal(info->id, record->latest) ||
                                        g_str_equal(info->id, record->checkpoint)};
        if (disk >= 0) {
            fd_clear(&newer_disk);
            newer_disk = g_steal_fd(&disk);
        }
    }
    retention_choose(candidates, records->len, g_get_real_time(),
                     record->schedule.snapshot_budget_mib * MIB);
    for (unsigned i = 0; i < records->len; i++)
        if (candidates[i].drop && !catalog_remove(record->tenant, candidates[i].info->id, error))
            return false;
    return true;
}

/* Nothing is saved after a pause, so the snapshot to go on from is the newest. */
static bool describe_suspended(const char *tenant, const char *id, SnapshotInfo *info,
                               GError **error)
{
    g_autoptr(GArray) records = catalog_list(tenant, id, error);
    if (!records)
        return false;
    if (records->len == 0)
        return fail(error, STATUS_INTERNAL, "neither the node nor object storage has the sandbox");
    *info = g_array_index(records, SnapshotRecord, 0).info;
    return true;
}

/* In one step, since half a folder would look like a sandbox that has crashed. */
static bool leave_node(Sandbox *sandbox, GError **error)
{
    char name[17];
    random_name(name, sizeof name - 1);
    g_autofree char *dir = registry_path(id_of(sandbox), NULL);
    g_autofree char *discarded = g_build_filename(JAILS_DIR, name, NULL);
    if (!sandbox_end_vm(sandbox, false, error) || !storage_rename(dir, discarded, error))
        return false;
    registry_remove(id_of(sandbox));
    storage_remove(discarded);
    return true;
}

/* One that has crashed goes on from its disk, and can be rolled back to its checkpoint. */
static bool pause_crashed(Sandbox *sandbox, GError **error)
{
    SnapshotInfo info;
    if (*sandbox->record.checkpoint)
        catalog_keep(sandbox->record.checkpoint, REASON_RECOVERY, NULL);
    if (!take(sandbox, &(NodeSave){.reason = REASON_PAUSE}, true, &info, error))
        return false;
    sandbox->record.paused = true;
    note(sandbox);
    return true;
}

bool save_suspend(const Execution *execution, const char *tenant, SnapshotInfo *info,
                  GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    if (!registry_get(execution->sandbox, &sandbox))
        return describe_suspended(tenant, execution->sandbox, info, error);
    if (sandbox_runs(&sandbox))
        return fail(error, STATUS_CONFLICT, "the sandbox still runs");

    g_strlcpy(sandbox.record.tenant, tenant, NAME_SIZE);
    return (sandbox.record.paused || pause_crashed(&sandbox, error)) &&
           describe(sandbox.record.latest, info, error) && save_thin(&sandbox, error) &&
           catalog_upload(tenant, execution->sandbox, error) && leave_node(&sandbox, error);
}

GRWLockReaderLocker *save_admit_start(GError **error)
{
    g_autoptr(GRWLockReaderLocker) admitted = g_rw_lock_reader_locker_new(&starts);
    if (!closed)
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

bool save_all(void)
{
    g_rw_lock_writer_lock(&starts);
    closed = true;
    g_rw_lock_writer_unlock(&starts);

    int failures = 0;
    g_autoptr(GArray) all = registry_all();
    GThreadPool *savers = g_thread_pool_new(save_one, &failures, SAVE_THREADS, FALSE, NULL);
    for (unsigned i = 0; i < all->len; i++)
        g_thread_pool_push(savers, &g_array_index(all, Sandbox, i).record.execution, NULL);
    g_thread_pool_free(savers, FALSE, TRUE);
    return failures == 0;
}
