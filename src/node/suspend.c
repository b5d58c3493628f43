#include "node/suspend.h"

#include "base/error.h"
#include "base/random.h"
#include "node/catalog.h"
#include "node/node.h"
#include "node/sandbox.h"
#include "node/save.h"
#include "node/thin.h"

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
    g_autofree char *dir = registry_path(sandbox->record.execution.sandbox, NULL);
    g_autofree char *discarded = g_build_filename(JAILS_DIR, name, NULL);
    if (!sandbox_end_vm(sandbox, false, error) || !storage_rename(dir, discarded, error))
        return false;
    registry_remove(sandbox->record.execution.sandbox);
    storage_remove(discarded);
    return true;
}

/* One that has crashed goes on from its disk, and can be rolled back to its checkpoint. */
static bool pause_crashed(Sandbox *sandbox, GError **error)
{
    SnapshotInfo info;
    if (*sandbox->record.checkpoint)
        catalog_keep(sandbox->record.checkpoint, REASON_RECOVERY, NULL);
    sandbox->record.paused = true;
    return save_take(sandbox, &(NodeSave){.reason = REASON_PAUSE}, &info, error);
}

bool suspend_sandbox(const Execution *execution, const char *tenant, SnapshotInfo *info,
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
           catalog_describe(sandbox.record.latest, info, error) &&
           thin_snapshots(&sandbox, error) && catalog_upload(tenant, execution->sandbox, error) &&
           leave_node(&sandbox, error);
}
