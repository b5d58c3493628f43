#include "control/store_snapshots.h"

#include "control/store.h"
#include "control/table.h"

static const Column snapshot_columns[] = {
    COLUMN(UserSnapshot, "id", id),
    COLUMN(UserSnapshot, "tenant", tenant),
    COLUMN(UserSnapshot, "sandbox", sandbox),
    COLUMN(UserSnapshot, "name", name),
    COLUMN(UserSnapshot, "created_us", created_us),
};

static Table snapshots = {"snapshots", snapshot_columns, G_N_ELEMENTS(snapshot_columns)};

typedef struct {
    bool (*each)(const UserSnapshot *snapshot, void *data);
    void *data;
} Listing;

void store_snapshots_init(void)
{
    table_init(&snapshots);
}

bool store_add_snapshot(const UserSnapshot *snapshot, GError **error)
{
    DbValue values[G_N_ELEMENTS(snapshot_columns)];
    table_values(&snapshots, snapshot, values);
    DbStatement statements[] = {
        DB_STATEMENT(
            "UPDATE snapshots SET name = '' WHERE tenant = ?1 AND name = ?2 AND name <> ''",
            DB_TEXT_OF(snapshot->tenant), DB_TEXT_OF(snapshot->name)),
        {snapshots.insert, values, G_N_ELEMENTS(values)},
    };
    return db_write(statements, G_N_ELEMENTS(statements), false, error);
}

bool store_remove_snapshot(const char *id, GError **error)
{
    return db_write(&DB_STATEMENT("DELETE FROM snapshots WHERE id = ?1", DB_TEXT_OF(id)), 1, false,
                    error);
}

bool store_find_snapshot(const char *tenant, const char *name, char *id, GError **error)
{
    return table_select_name(
        DB_STATEMENT("SELECT id FROM snapshots WHERE id = ?2 AND tenant = ?1 UNION ALL "
                     "SELECT id FROM snapshots WHERE tenant = ?1 AND name = ?2 AND name <> ''",
                     DB_TEXT_OF(tenant), DB_TEXT_OF(name)),
        id, error);
}

bool store_has_snapshots(const char *sandbox, bool *has, GError **error)
{
    char id[NAME_SIZE];
    bool done = table_select_name(
        DB_STATEMENT("SELECT id FROM snapshots WHERE sandbox = ?1", DB_TEXT_OF(sandbox)), id,
        error);
    *has = *id != '\0';
    return done;
}

static bool lend_snapshot(const DbValue *row, void *data)
{
    Listing *listing = data;
    g_autoptr(GStringChunk) strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    UserSnapshot snapshot;
    table_read(&snapshots, row, &snapshot, strings);
    return listing->each(&snapshot, listing->data);
}

bool store_list_snapshots(const char *tenant, const char *sandbox, const char *name, Cursor after,
                          bool (*each)(const UserSnapshot *snapshot, void *data), void *data,
                          GError **error)
{
    DbStatement where = DB_STATEMENT("tenant = ?1 AND ?2 IN ('', sandbox) AND ?3 IN ('', name, id) "
                                     "AND (created_us, id) < (?4, ?5) "
                                     "ORDER BY created_us DESC, id DESC",
                                     DB_TEXT_OF(tenant), DB_TEXT_OF(sandbox), DB_TEXT_OF(name),
                                     DB_NUMBER_OF(after.id ? after.time : INT64_MAX),
                                     DB_TEXT_OF(after.id ? after.id : ""));
    return table_select(&snapshots, where, lend_snapshot, &(Listing){each, data}, error);
}
