#include "control/egress/credential_store.h"

#include "base/error.h"
#include "control/egress/delivery.h"
#include "control/table.h"

#define MINUTE_US (60 * G_USEC_PER_SEC)

#define HELD_BY(parameter) \
    "id IN (SELECT credential FROM credential_holders WHERE sandbox = " parameter ")"
#define SERVED "place <> 'none'"

static const Column columns[] = {
    COLUMN(Credential, "id", id),
    COLUMN(Credential, "revision", revision),
    COLUMN(Credential, "version", version),
    COLUMN(Credential, "newest", newest),
    COLUMN(Credential, "updated_ms", updated_ms),
    COLUMN(Credential, "services", services),
    COLUMN(Credential, "methods", methods),
    COLUMN(Credential, "paths", paths),
    {"place", FIELD(Credential, place), credential_places},
    COLUMN(Credential, "label", label),
    COLUMN(Credential, "pattern", pattern),
    COLUMN(Credential, "expires_ms", expires_ms),
    COLUMN(Credential, "requests_per_minute", requests_per_minute),
    COLUMN(Credential, "metadata", metadata),
#define CHANGING_COLUMNS 14
    COLUMN(Credential, "tenant", tenant),
    COLUMN(Credential, "sandbox", sandbox),
    COLUMN(Credential, "name", name),
    COLUMN(Credential, "created_ms", created_ms),
};

static Table table = {"credentials", columns, G_N_ELEMENTS(columns)};
static char *insert, *update;

void credential_store_init(void)
{
    table_init(&table);
    insert = g_strconcat(table.insert, " ON CONFLICT DO NOTHING", NULL);
    g_autofree char *plain = table_update(&table, CHANGING_COLUMNS);
    update = g_strconcat(plain, " AND revision = ?2 - 1", NULL);
}

void credential_store_insert(Transaction *transaction, const Credential *credential)
{
    DbValue values[G_N_ELEMENTS(columns)];
    table_values(&table, credential, values);
    transaction_add(transaction, (DbStatement){insert, values, G_N_ELEMENTS(values)});
    if (*credential->sandbox)
        transaction_add(transaction,
                        DB_STATEMENT("INSERT INTO credential_holders VALUES (?1, ?2)",
                                     DB_TEXT_OF(credential->sandbox), DB_TEXT_OF(credential->id)));
}

void credential_store_update(Transaction *transaction, Credential *credential)
{
    credential->revision++;
    DbValue values[G_N_ELEMENTS(columns)];
    table_values(&table, credential, values);
    transaction_add(transaction, (DbStatement){update, values, CHANGING_COLUMNS});
}

void credential_store_delete(Transaction *transaction, const Credential *credential)
{
    transaction_add(transaction, DB_STATEMENT("DELETE FROM credentials WHERE id = ?1",
                                              DB_TEXT_OF(credential->id)));
}

/* A bucket that holds a minute's requests, kept as the time at which it is full again. */
void credential_store_spend(Transaction *transaction, const Credential *credential)
{
    int64_t now = g_get_real_time(), cost = MINUTE_US / credential->requests_per_minute;
    transaction_add(transaction,
                    DB_STATEMENT("UPDATE credentials SET refilled_us = ?3 + "
                                 "CASE WHEN refilled_us > ?2 THEN refilled_us ELSE ?2 END "
                                 "WHERE id = ?1 AND refilled_us <= ?4",
                                 DB_TEXT_OF(credential->id), DB_NUMBER_OF(now), DB_NUMBER_OF(cost),
                                 DB_NUMBER_OF(now + MINUTE_US - cost)));
}

void credential_store_note(Transaction *transaction, const Credential *credential, uint64_t change)
{
    if (!*credential->sandbox)
        transaction_add(transaction, DELIVERY_NOTE(change, credential->tenant, ""));
    else
        transaction_add(transaction,
                        DB_STATEMENT("INSERT INTO network_changes SELECT ?1, sandbox, ?2, ?3 "
                                     "FROM credential_holders WHERE credential = ?4",
                                     DB_NUMBER_OF(change), DB_TEXT_OF(credential->tenant),
                                     DB_NUMBER_OF(now_ms()), DB_TEXT_OF(credential->id)));
}

static bool collect(const DbValue *row, void *credentials)
{
    Credential *credential = credential_new();
    table_read(&table, row, credential, credential->strings);
    g_ptr_array_add(credentials, credential);
    return true;
}

static GPtrArray *select_all(DbStatement where, GError **error)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func((GDestroyNotify)credential_free);
    return table_select(&table, where, collect, found, error) ? g_steal_pointer(&found) : NULL;
}

static Credential *select_first(DbStatement where, const char *name, GError **error)
{
    g_autoptr(GPtrArray) found = select_all(where, error);
    if (found && found->len > 0)
        return g_ptr_array_steal_index(found, 0);
    if (found)
        fail(error, STATUS_NOT_FOUND, "credential %.200s was not found", name);
    return NULL;
}

Credential *credential_store_get(const char *tenant, const char *name, GError **error)
{
    g_autofree char *valid = g_utf8_make_valid(name, -1);
    g_autofree char *lower = g_ascii_strdown(valid, -1);
    return select_first(DB_STATEMENT(g_str_has_prefix(lower, CREDENTIAL_ID_PREFIX)
                                         ? "tenant = ?1 AND id = ?2"
                                         : "tenant = ?1 AND sandbox = '' AND name = ?2",
                                     DB_TEXT_OF(tenant), DB_TEXT_OF(lower)),
                        name, error);
}

/* A fork's own is newer than one that it has inherited. */
#define NARROWEST_FIRST " ORDER BY sandbox = '', tenant = '', created_ms DESC, id"

Credential *credential_store_resolve(const Sandbox *sandbox, const char *name, GError **error)
{
    return select_first(
        DB_STATEMENT("(tenant = ?1 AND sandbox = '' AND name = ?3) OR (name = ?3 AND " HELD_BY(
                         "?2") ")" NARROWEST_FIRST,
                     DB_TEXT_OF(sandbox->tenant), DB_TEXT_OF(sandbox->execution.sandbox),
                     DB_TEXT_OF(name)),
        name, error);
}

GPtrArray *credential_store_served(const Sandbox *sandbox, GError **error)
{
    return select_all(DB_STATEMENT("id IN (SELECT id FROM credentials WHERE " SERVED
                                   " AND sandbox = '' AND tenant IN ('', ?1) UNION ALL "
                                   "SELECT credential FROM credential_holders WHERE sandbox = ?2) "
                                   "AND " SERVED NARROWEST_FIRST,
                                   DB_TEXT_OF(sandbox->tenant),
                                   DB_TEXT_OF(sandbox->execution.sandbox)),
                      error);
}

#define IN_SCOPE(sandbox, rest)                                                            \
    (*(sandbox) ? HELD_BY("(SELECT id FROM sandboxes WHERE tenant = ?1 AND id = ?2)") rest \
                : "tenant = ?1 AND sandbox = ?2" rest)

GPtrArray *credential_store_list(const char *tenant, const char *sandbox, Cursor after,
                                 int64_t limit, GError **error)
{
    g_autofree char *id = g_strconcat(CREDENTIAL_ID_PREFIX, after.id, NULL);
    return select_all(DB_STATEMENT(IN_SCOPE(sandbox, " AND (created_ms, id) < (?3, ?4) "
                                                     "ORDER BY created_ms DESC, id DESC LIMIT ?5"),
                                   DB_TEXT_OF(tenant), DB_TEXT_OF(sandbox),
                                   DB_NUMBER_OF(after.id ? after.time : INT64_MAX), DB_TEXT_OF(id),
                                   DB_NUMBER_OF(limit)),
                      error);
}

GPtrArray *credential_store_orphans(const char *sandbox, GError **error)
{
    return select_all(
        DB_STATEMENT(
            HELD_BY("?1") " AND NOT EXISTS (SELECT 1 FROM credential_holders h "
                          "JOIN sandboxes s ON s.id = h.sandbox "
                          "WHERE h.credential = credentials.id AND s.desired <> 'deleted')",
            DB_TEXT_OF(sandbox)),
        error);
}

bool credential_store_count(const Credential *credential, int64_t *count, GError **error)
{
    g_autofree char *sql =
        g_strconcat("SELECT count(*) FROM credentials WHERE ",
                    IN_SCOPE(credential->sandbox, " AND id <> ?3 AND "),
                    credential->place == PLACE_NONE ? "NOT " SERVED : SERVED, NULL);
    return db_read(DB_STATEMENT(sql, DB_TEXT_OF(credential->tenant),
                                DB_TEXT_OF(credential->sandbox), DB_TEXT_OF(credential->id)),
                   table_read_number, count, error);
}

void credential_store_inherit(Transaction *transaction, const char *parent, const char *child)
{
    transaction_add(transaction,
                    DB_STATEMENT("INSERT INTO credential_holders SELECT ?2, credential "
                                 "FROM credential_holders WHERE sandbox = ?1",
                                 DB_TEXT_OF(parent), DB_TEXT_OF(child)));
}
