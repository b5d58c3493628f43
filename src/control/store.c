#include "control/store.h"

#include "base/error.h"
#include "base/loop.h"
#include "control/egress/audit.h"
#include "control/egress/credential_store.h"
#include "control/migrations.h"
#include "control/store_snapshots.h"
#include "control/table.h"

#define MAX_EVENTS_PER_SANDBOX 1000
#define MAX_DUE_AT_ONCE "4096"

static const Column sandbox_columns[] = {
    COLUMN(Sandbox, "id", execution.sandbox),
    COLUMN(Sandbox, "revision", revision),
    {"state", FIELD(Sandbox, state), state_names},
    {"desired", FIELD(Sandbox, desired), state_names},
    COLUMN(Sandbox, "generation", execution.generation),
    COLUMN(Sandbox, "node", execution.node),
    COLUMN(Sandbox, "substrate", execution.substrate),
    COLUMN(Sandbox, "activation", execution.activation),
    COLUMN(Sandbox, "due_ms", due_ms),
    {"origin", FIELD(Sandbox, origin), state_names},
    COLUMN(Sandbox, "attempt", attempt),
    COLUMN(Sandbox, "source", source),
    COLUMN(Sandbox, "head", head),
    COLUMN(Sandbox, "memory", memory),
    COLUMN(Sandbox, "started_ms", started_ms),
    COLUMN(Sandbox, "stopped_ms", stopped_ms),
    COLUMN(Sandbox, "deadline_ms", deadline_ms),
    COLUMN(Sandbox, "timeout_ms", timeout_ms),
    COLUMN(Sandbox, "failures", failures),
    COLUMN(Sandbox, "on_timeout", policy.on_timeout),
    COLUMN(Sandbox, "pause_memory", policy.pause_memory),
    COLUMN(Sandbox, "auto_resume", policy.auto_resume),
    COLUMN(Sandbox, "suspend_after_seconds", policy.suspend_after_seconds),
    COLUMN(Sandbox, "expire_after_seconds", policy.expire_after_seconds),
    COLUMN(Sandbox, "disk_snapshot_seconds", policy.schedule.disk_snapshot_seconds),
    COLUMN(Sandbox, "checkpoint_seconds", policy.schedule.checkpoint_seconds),
    COLUMN(Sandbox, "snapshot_budget_mib", policy.schedule.snapshot_budget_mib),
    COLUMN(Sandbox, "idle_pause_seconds", policy.schedule.idle_pause_seconds),
    COLUMN(Sandbox, "environment", environment),
#define SANDBOX_CHANGING_COLUMNS 29
    COLUMN(Sandbox, "tenant", tenant),
    COLUMN(Sandbox, "template", template),
    COLUMN(Sandbox, "alias", alias),
    COLUMN(Sandbox, "version", version),
    COLUMN(Sandbox, "builder", builder),
    COLUMN(Sandbox, "user_name", user),
    COLUMN(Sandbox, "directory", directory),
    COLUMN(Sandbox, "created_ms", created_ms),
    COLUMN(Sandbox, "cpus", resources.cpus),
    COLUMN(Sandbox, "memory_mib", resources.memory_mib),
    COLUMN(Sandbox, "disk_mib", resources.disk_mib),
    COLUMN(Sandbox, "idempotency_key", idempotency_key),
    COLUMN(Sandbox, "network", network),
    COLUMN(Sandbox, "public_traffic", public_traffic),
    COLUMN(Sandbox, "host_mask", host_mask),
    COLUMN(Sandbox, "https_ports", https_ports),
    COLUMN(Sandbox, "metadata", metadata),
    COLUMN(Sandbox, "mounts", mounts),
};

static const Column event_columns[] = {
    COLUMN(Event, "sandbox", sandbox), COLUMN(Event, "revision", revision),
    COLUMN(Event, "time_ms", time_ms), COLUMN(Event, "generation", generation),
    COLUMN(Event, "type", type),       COLUMN(Event, "message", message),
};

static Table sandboxes = {"sandboxes", sandbox_columns, G_N_ELEMENTS(sandbox_columns)};
static Table events = {"events", event_columns, G_N_ELEMENTS(event_columns)};
static char *update_sandbox;

bool store_open(const char *path, GError **error)
{
    table_init(&sandboxes);
    table_init(&events);
    store_snapshots_init();
    audit_init();
    credential_store_init();
    g_autofree char *update = table_update(&sandboxes, SANDBOX_CHANGING_COLUMNS);
    update_sandbox = g_strconcat(update, " AND revision = ?2 - 1", NULL);
    return db_open(path, migrations, error);
}

bool store_sync(GError **error)
{
    return db_sync(error);
}

void sandbox_free(Sandbox *sandbox)
{
    g_clear_pointer(&sandbox->strings, g_string_chunk_free);
    g_clear_pointer(&sandbox->lock, name_unlock);
    g_free(sandbox);
}

void store_insert(Transaction *transaction, const Sandbox *sandbox)
{
    DbValue values[G_N_ELEMENTS(sandbox_columns)];
    table_values(&sandboxes, sandbox, values);
    transaction_add(transaction, (DbStatement){sandboxes.insert, values, G_N_ELEMENTS(values)});
}

bool store_update(Sandbox *sandbox, const char *type, const char *message, GError **error)
{
    const char *id = sandbox->execution.sandbox;
    sandbox->revision++;
    Event event = {id, sandbox->revision, now_ms(), sandbox->execution.generation, type, message};
    DbValue values[G_N_ELEMENTS(sandbox_columns)], event_values[G_N_ELEMENTS(event_columns)];
    table_values(&sandboxes, sandbox, values);
    table_values(&events, &event, event_values);

    DbStatement statements[] = {
        {update_sandbox, values, SANDBOX_CHANGING_COLUMNS},
        {events.insert, event_values, G_N_ELEMENTS(event_values)},
        DB_STATEMENT("DELETE FROM events WHERE sandbox = ?1 AND revision <= ?2", DB_TEXT_OF(id),
                     DB_NUMBER_OF((int64_t)sandbox->revision - MAX_EVENTS_PER_SANDBOX)),
    };
    if (db_write(statements, type ? G_N_ELEMENTS(statements) : 1, true, error))
        return true;
    sandbox->revision--;
    return false;
}

bool store_erase(const char *id, GError **error)
{
    return db_write(&DB_STATEMENT("DELETE FROM sandboxes WHERE id = ?1", DB_TEXT_OF(id)), 1, false,
                    error);
}

static bool read_sandbox(const DbValue *row, void *result)
{
    Sandbox *sandbox = g_new0(Sandbox, 1);
    sandbox->strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    table_read(&sandboxes, row, sandbox, sandbox->strings);
    *(Sandbox **)result = sandbox;
    return false;
}

static Sandbox *get_where(DbStatement where, const char *name, GError **error)
{
    Sandbox *sandbox = NULL;
    if (table_select(&sandboxes, where, read_sandbox, &sandbox, error) && !sandbox)
        fail(error, STATUS_NO_SANDBOX, "sandbox %s was not found", name);
    return sandbox;
}

Sandbox *store_get(const char *id, GError **error)
{
    return get_where(DB_STATEMENT("id = ?1", DB_TEXT_OF(id)), id, error);
}

Sandbox *store_get_by_idempotency_key(const char *tenant, const char *key, GError **error)
{
    return get_where(DB_STATEMENT("tenant = ?1 AND idempotency_key = ?2 AND idempotency_key <> ''",
                                  DB_TEXT_OF(tenant), DB_TEXT_OF(key)),
                     key, error);
}

typedef struct {
    bool (*each_sandbox)(const Sandbox *sandbox, void *data);
    void (*each_event)(const Event *event, void *data);
    void *data;
} Listing;

static bool lend_sandbox(const DbValue *row, void *data)
{
    Listing *listing = data;
    g_autoptr(Sandbox) sandbox = NULL;
    read_sandbox(row, &sandbox);
    return listing->each_sandbox(sandbox, listing->data);
}

#define LISTED                                                                   \
    "tenant = ?1 AND desired <> 'deleted' AND builder = 0 AND created_ms >= ?2 " \
    "AND (created_ms, id) "

bool store_list(const SandboxQuery *query, bool (*each)(const Sandbox *sandbox, void *data),
                void *data, GError **error)
{
    int64_t edge = query->oldest_first ? 0 : INT64_MAX;
    DbStatement where =
        DB_STATEMENT(query->oldest_first ? LISTED "> (?3, ?4) ORDER BY created_ms, id"
                                         : LISTED "< (?3, ?4) ORDER BY created_ms DESC, id DESC",
                     DB_TEXT_OF(query->tenant), DB_NUMBER_OF(query->created_from_ms),
                     DB_NUMBER_OF(query->after.id ? query->after.time : edge),
                     DB_TEXT_OF(query->after.id ? query->after.id : ""));
    return table_select(&sandboxes, where, lend_sandbox, &(Listing){each, .data = data}, error);
}

GPtrArray *store_list_running(GError **error)
{
    return table_select_texts(
        (DbStatement){"SELECT id FROM sandboxes WHERE state = 'running' ORDER BY created_ms DESC"},
        error);
}

#define DUE " FROM sandboxes WHERE due_ms > 0 AND due_ms "

GPtrArray *store_list_due(int64_t now, int64_t *next, GError **error)
{
    *next = INT64_MAX;
    if (!db_read(
            DB_STATEMENT("SELECT due_ms" DUE "> ?1 ORDER BY due_ms LIMIT 1", DB_NUMBER_OF(now)),
            table_read_number, next, error))
        return NULL;
    return table_select_texts(DB_STATEMENT("SELECT id" DUE
                                           "<= ?1 ORDER BY due_ms LIMIT " MAX_DUE_AT_ONCE,
                                           DB_NUMBER_OF(now)),
                              error);
}

static bool lend_event(const DbValue *row, void *data)
{
    Listing *listing = data;
    g_autoptr(GStringChunk) strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    Event event;
    table_read(&events, row, &event, strings);
    listing->each_event(&event, listing->data);
    return true;
}

bool store_list_events(const char *id, void (*each)(const Event *event, void *data), void *data,
                       GError **error)
{
    return table_select(&events, DB_STATEMENT("sandbox = ?1 ORDER BY revision", DB_TEXT_OF(id)),
                        lend_event, &(Listing){.each_event = each, .data = data}, error);
}
