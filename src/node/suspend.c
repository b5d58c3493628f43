#include "node/suspend.h"

#include "base/error.h"
#include "base/random.h"
#include "node/catalog.h"
#include "node/node.h"
#include "node/sandbox.h"
#include "node/save.h"
#include "node/thin.h"

/* In one step, since half a folder would look like a sandbox that has crashed. */
static bool leave_node(Sandbox *sandbox, GError **error)
{
    char name[17];
    random_name(name, sizeof name - 1);
    g_autofree char *discarded = g_build_filename(JAILS_DIR, name, NULL);
    if (!sandbox_end_vm(sandbox, true, error) ||
        !catalog_move_folder(sandbox->record.execution.sandbox, discarded, error))
        return false;
    registry_remove(sandbox->record.execution.sandbox);
    storage_remove(discarded);
    return true;
}

/*
 * Makes `latest` a snapshot with all of the sandbox. The record may be out of date after a power
 * cut or a full disk, so only the disk itself is believed.
 */
static bool settle(Sandbox *sandbox, const char *head, GError **error)
{
    SandboxRecord *record = &sandbox->record;
    if (save_disk_matches(sandbox, head)) {
        g_strlcpy(record->latest, head, NAME_SIZE);
        return true;
    }
    if (record->paused && save_disk_matches(sandbox, record->latest))
        return true;

    /* It goes on from its disk, and can be rolled back to its checkpoint. */
    save_keep_checkpoint(sandbox);
    record->paused = true;
    return save_take(sandbox, &(NodeSave){.reason = REASON_PAUSE}, &(SnapshotInfo){0}, error);
}

bool suspend_sandbox(const Execution *execution, const char *tenant, const char *head,
                     SnapshotInfo *info, GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    /* Nothing is saved after a pause, so the snapshot to go on from is the newest. */
    if (!registry_get(execution->sandbox, &sandbox))
        return catalog_describe_newest(tenant, execution->sandbox, info, error);
    if (sandbox_runs(&sandbox))
        return fail(error, STATUS_CONFLICT, "the sandbox still runs");

    g_strlcpy(sandbox.record.tenant, tenant, NAME_SIZE);
    return settle(&sandbox, head, error) && catalog_describe(sandbox.record.latest, info, error) &&
           thin_snapshots(&sandbox, error) && catalog_upload(tenant, execution->sandbox, error) &&
           leave_node(&sandbox, error);
}
