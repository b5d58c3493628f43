#include "node/registry.h"

#include <fcntl.h>

#include "node/evidence.h"
#include "node/node.h"
#include "node/storage.h"

DEFINE_SCHEMA(sandbox_record_schema, SandboxRecord, EXECUTION_FIELDS(SandboxRecord),
              FIELD(SandboxRecord, tenant), SCHEDULE_FIELDS(SandboxRecord, schedule),
              FIELD(SandboxRecord, vm.jail), MACHINE_FIELDS(SandboxRecord, vm.machine),
              FIELD(SandboxRecord, vm.template), FIELD(SandboxRecord, vm.base),
              JAIL_FACTS_FIELDS(SandboxRecord, vm.facts), FIELD(SandboxRecord, latest),
              FIELD(SandboxRecord, checkpoint), FIELD(SandboxRecord, paused),
              FIELD(SandboxRecord, crashed), FIELD(SandboxRecord, stopped_ms));
static const RecordFormat record_format = {1, &sandbox_record_schema};

static GMutex mutex;

/* Keyed by the ID within the value. Call with the mutex held. */
static GHashTable *table(void)
{
    static GHashTable *sandboxes;
    if (!sandboxes)
        sandboxes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    return sandboxes;
}

char *registry_path(const char *id, const char *name)
{
    return g_build_filename(SANDBOXES_DIR, id, name, NULL);
}

int registry_open_disk(const Sandbox *sandbox, GError **error)
{
    g_autofree char *path = registry_path(sandbox->record.execution.sandbox, SANDBOX_DISK);
    return storage_open(path, O_RDONLY, error);
}

bool registry_get(const char *id, Sandbox *sandbox)
{
    LOCK_MUTEX(&mutex);
    const Sandbox *found = g_hash_table_lookup(table(), id);
    *sandbox = found ? *found : (Sandbox){0};
    return found != NULL;
}

static void append_sandbox(void *id, void *sandbox, void *all)
{
    g_array_append_vals(all, sandbox, 1);
}

GArray *registry_all(void)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(Sandbox));
    LOCK_MUTEX(&mutex);
    g_hash_table_foreach(table(), append_sandbox, all);
    return all;
}

bool registry_load(const char *id, SandboxRecord *record, GError **error)
{
    g_autofree char *path = registry_path(id, SANDBOX_RECORD);
    return record_load(path, &record_format, record, error);
}

bool registry_persist(const SandboxRecord *record, GError **error)
{
    g_autofree char *path = registry_path(record->execution.sandbox, SANDBOX_RECORD);
    return record_save(path, &record_format, record, error);
}

bool registry_update(const Sandbox *sandbox, GError **error)
{
    registry_put(sandbox);
    return registry_persist(&sandbox->record, error);
}

void registry_put(const Sandbox *sandbox)
{
    Sandbox *copy = g_memdup2(sandbox, sizeof *sandbox);
    LOCK_MUTEX(&mutex);
    g_hash_table_replace(table(), copy->record.execution.sandbox, copy);
}

void registry_remove(const char *id)
{
    LOCK_MUTEX(&mutex);
    g_hash_table_remove(table(), id);
}
