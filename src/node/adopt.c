#include "node/adopt.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/log.h"
#include "node/capacity.h"
#include "node/catalog.h"
#include "node/guest.h"
#include "node/mounts.h"
#include "node/node.h"
#include "node/sandbox.h"

static GHashTable *templates;

static GHashTable *new_set(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

/* The earlier process may have died in the middle of a checkpoint. */
static void thaw(void *id)
{
    LOCK_NAME(id);
    Sandbox sandbox;
    g_autoptr(GError) error = NULL;
    if (!registry_get(id, &sandbox) || !sandbox_runs(&sandbox))
        return;
    bool thawed = guest_thaw(sandbox.vm, &sandbox.record.execution, &error);
    mounts_serve(sandbox.vm, &sandbox.record.execution);
    if (thawed)
        return;
    if (error_status(error) == STATUS_DENY)
        sandbox_crash(&sandbox, error->message);
    else
        log_warning("sandbox %s: %s", (char *)id, error->message);
}

static bool load_record(const char *id, SandboxRecord *record, GError **lost, GError **error)
{
    if (registry_load(id, record, lost))
        return true;
    if (error_status(*lost) == STATUS_UNSUPPORTED) {
        g_propagate_error(error, g_steal_pointer(lost));
        return false;
    }
    *record = (SandboxRecord){0};
    g_strlcpy(record->execution.sandbox, id, NAME_SIZE);
    return true;
}

/* Whatever else was lost, a disk is kept until the control plane says otherwise. */
static bool adopt_sandbox(const char *id, GHashTable *owned_jails, GError **error)
{
    g_autofree char *disk = registry_path(id, SANDBOX_DISK);
    struct stat status;
    if (stat(disk, &status) < 0)
        return true;

    g_autoptr(GError) lost = NULL;
    Sandbox sandbox = {0};
    SandboxRecord *record = &sandbox.record;
    if (!load_record(id, record, &lost, error))
        return false;
    g_hash_table_add(templates, g_strdup(record->vm.template));

    if (*record->vm.jail && (sandbox.vm = vm_adopt(&record->vm, &lost))) {
        capacity_charge(record->vm.machine.resources);
        g_hash_table_add(owned_jails, g_strdup(record->vm.jail));
        sandbox_watch(&sandbox, NULL);
        workers_run(node.workers, thaw, g_free, g_strdup(id));
        return true;
    }
    if (lost && !record->paused) {
        log_warning("sandbox %s has ended: %s", id, lost->message);
        record->crashed = true;
        record->stopped_ms = status.st_mtime * 1000;
    }
    record->vm.jail[0] = '\0';
    registry_put(&sandbox);
    return true;
}

static bool adopt_snapshots(const char *id, GError **error)
{
    g_autoptr(GArray) records = catalog_list_local(id, LIST_AND_TIDY, error);
    for (unsigned i = 0; records && i < records->len; i++)
        g_hash_table_add(templates, g_strdup(g_array_index(records, SnapshotRecord, i).template));
    return records != NULL;
}

bool adopt_all(GError **error)
{
    g_auto(GStrv) ids = storage_list(SANDBOXES_DIR, error);
    g_auto(GStrv) jails = ids ? storage_list(JAILS_DIR, error) : NULL;
    if (!jails)
        return false;

    templates = new_set();
    g_autoptr(GHashTable) owned = new_set();
    for (char **id = ids; *id; id++)
        if (name_is_valid(*id) &&
            (!adopt_snapshots(*id, error) || !adopt_sandbox(*id, owned, error)))
            return false;
    for (char **jail = jails; *jail; jail++)
        if (!g_hash_table_contains(owned, *jail))
            vm_destroy_jail(*jail);
    return true;
}

bool adopt_uses_template(const char *id)
{
    return g_hash_table_contains(templates, id);
}
