#include "node/save.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/log.h"
#include "node/capacity.h"
#include "node/capture.h"
#include "node/catalog.h"
#include "node/extents.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/sandbox.h"

#define MAX_SNAPSHOTS 2048

static const char *id_of(const Sandbox *sandbox)
{
    return sandbox->record.execution.sandbox;
}

static int open_parent_disk(const Sandbox *sandbox)
{
    int disk = catalog_open_disk(sandbox->record.latest);
    g_autofree char *template =
        g_build_filename(TEMPLATES_DIR, sandbox->record.vm.template, SNAPSHOT_DISK, NULL);
    return disk >= 0 ? disk : storage_open(template, O_RDONLY, NULL);
}

bool save_disk_matches(const Sandbox *sandbox, const char *snapshot)
{
    auto_fd int disk = registry_open_disk(sandbox, NULL);
    auto_fd int saved = catalog_open_disk(snapshot);
    uint64_t differing;
    return disk >= 0 && saved >= 0 && extents_differing_size(disk, saved, &differing, NULL) &&
           differing == 0;
}

bool save_keep_checkpoint(const Sandbox *sandbox)
{
    char owner[NAME_SIZE];
    const char *checkpoint = sandbox->record.checkpoint;
    return snapshot_owner(checkpoint, owner) && g_str_equal(owner, id_of(sandbox)) &&
           catalog_keep(checkpoint, REASON_RECOVERY, NULL);
}

/* The last of the disk is for saving a state that would otherwise be lost. */
static bool check_room(const Sandbox *sandbox, SnapshotReason reason, GError **error)
{
    bool on_request = reason == REASON_USER || reason == REASON_FORK || reason == REASON_ROLLBACK;
    if (on_request && catalog_count_local(id_of(sandbox)) >= MAX_SNAPSHOTS)
        return fail(error, STATUS_CONFLICT, "the sandbox has %d snapshots; delete some first",
                    MAX_SNAPSHOTS);
    return capacity_check_disk(reason == REASON_PAUSE || reason > REASON_USER, error);
}

static bool take(Sandbox *sandbox, const NodeSave *save, bool stay_frozen, SnapshotInfo *info,
                 GError **error)
{
    SandboxRecord *record = &sandbox->record;
    auto_fd int disk =
        check_room(sandbox, save->reason, error) ? registry_open_disk(sandbox, error) : -1;
    if (disk < 0)
        return false;
    auto_fd int parent_disk = open_parent_disk(sandbox);

    Capture capture = {
        sandbox->vm, disk, parent_disk,
        .record = {.info = {.reason = save->reason, .generation = record->execution.generation},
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

bool save_pause(const Execution *execution, const NodeSave *save, SnapshotInfo *info,
                GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    if (registry_get(execution->sandbox, &sandbox) && sandbox.record.paused &&
        execution_equal(&sandbox.record.execution, execution))
        return catalog_describe(sandbox.record.latest, info, error);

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
