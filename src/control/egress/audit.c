#include "control/egress/audit.h"

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/random.h"
#include "control/control.h"
#include "control/table.h"

#define MAX_TEXT_LENGTH 512
#define MAX_DETAILS_SIZE (16 * KIB)
#define MAX_BATCH 4096
#define MAX_CLOCK_SKEW_MS 60000
/* No one statement holds the database for long. */
#define ROWS_AT_ONCE 500
/* How often a count is checked, on average, while as many entries as its limit are written. */
#define CHECKS_PER_LIMIT 32
#define DAY_MS (INT64_C(24) * 3600 * 1000)

const char *const audit_types[] = {"network.connection", "network.lookup",
                                   "network.request",    "policy.changed",
                                   "credential.created", "credential.rotated",
                                   "credential.updated", "credential.deleted",
                                   "credential.used",    NULL};

static const Column columns[] = {
    COLUMN(AuditRecord, "time_ms", entry.time_ms),
    COLUMN(AuditRecord, "id", id),
    COLUMN(AuditRecord, "tenant", tenant),
    COLUMN(AuditRecord, "sandbox", sandbox),
    {"type", FIELD(AuditRecord, type), audit_types},
    COLUMN(AuditRecord, "allowed", entry.allowed),
    COLUMN(AuditRecord, "protocol", entry.protocol),
    COLUMN(AuditRecord, "host", entry.host),
    COLUMN(AuditRecord, "address", entry.address),
    COLUMN(AuditRecord, "port", entry.port),
    COLUMN(AuditRecord, "method", entry.method),
    COLUMN(AuditRecord, "path", entry.path),
    COLUMN(AuditRecord, "rule", entry.rule),
    COLUMN(AuditRecord, "repeats", entry.repeats),
    COLUMN(AuditRecord, "credential", credential),
    COLUMN(AuditRecord, "credential_id", credential_id),
    COLUMN(AuditRecord, "version", version),
    COLUMN(AuditRecord, "details", details),
};

static Table table = {"audit", columns, G_N_ELEMENTS(columns)};
static char *insert;

void audit_init(void)
{
    table_init(&table);
    insert = g_strconcat(table.insert, " ON CONFLICT DO NOTHING", NULL);
}

/* A guest chooses this text, and a terminal may show it. */
static const char *tame(const char *text, GStringChunk *strings)
{
    if (!text)
        return "";
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)strnlen(text, MAX_TEXT_LENGTH));
    for (char *c = valid; *c; c++)
        if (g_ascii_iscntrl(*c))
            *c = '?';
    return g_string_chunk_insert(strings, valid);
}

static void add_insert(Transaction *transaction, AuditRecord record, GStringChunk *strings)
{
    AuditEntry *entry = &record.entry;
    const char **texts[] = {&entry->host, &entry->address, &entry->method,
                            &entry->path, &entry->rule,    &record.credential};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        *texts[i] = tame(*texts[i], strings);
    if (record.details && strlen(record.details) > MAX_DETAILS_SIZE)
        record.details = "{\"tooLarge\":true}";
    DbValue values[G_N_ELEMENTS(columns)];
    table_values(&table, &record, values);
    transaction_add(transaction, (DbStatement){insert, values, G_N_ELEMENTS(values)});
}

static bool delete_all(DbStatement some, GError **error)
{
    g_autoptr(GError) fault = NULL;
    while (db_write(&some, 1, true, &fault))
        g_thread_yield();
    return error_status(fault) == STATUS_CONFLICT ||
           fail(error, error_status(fault), "%s", fault->message);
}

#define DELETE_SOME(condition)                                                                 \
    "DELETE FROM audit WHERE (time_ms, id) IN (SELECT time_ms, id FROM audit WHERE " condition \
    " LIMIT " G_STRINGIFY(ROWS_AT_ONCE) ")"

typedef struct {
    int64_t time_ms;
    char id[NAME_SIZE];
} Position;

static bool read_position(const DbValue *row, void *data)
{
    Position *position = data;
    position->time_ms = row[0].number;
    g_strlcpy(position->id, (const char *)row[1].bytes.data, NAME_SIZE);
    return false;
}

/* Counting is slow, so it is left to chance, which needs no counter for each sandbox. */
static bool trim(const char *column, const char *owner, unsigned limit, const AuditRecord *like,
                 GError **error)
{
    if ((unsigned)g_random_int_range(0, (int)limit) >= CHECKS_PER_LIMIT)
        return true;
    g_autofree char *find = g_strdup_printf(
        "SELECT time_ms, id FROM audit WHERE %s = ?1 AND type = ?2 AND allowed = ?3 "
        "ORDER BY time_ms DESC, id DESC LIMIT 1 OFFSET ?4",
        column);
    g_autofree char *delete = g_strdup_printf(
        DELETE_SOME("%s = ?1 AND type = ?2 AND allowed = ?3 AND (time_ms, id) <= (?4, ?5)"),
        column);
    DbValue name = DB_TEXT_OF(owner), type = DB_TEXT_OF(audit_types[like->type]),
            allowed = DB_NUMBER_OF(like->entry.allowed);
    Position last = {0};
    return db_read(DB_STATEMENT(find, name, type, allowed, DB_NUMBER_OF(limit)), read_position,
                   &last, error) &&
           (!*last.id || delete_all(DB_STATEMENT(delete, name, type, allowed,
                                                 DB_NUMBER_OF(last.time_ms), DB_TEXT_OF(last.id)),
                                    error));
}

static void make_room(const AuditRecord *like)
{
    const Config *config = control.config;
    g_autoptr(GError) error = NULL;
    if ((like->sandbox && *like->sandbox &&
         !trim("sandbox", like->sandbox, config->entries_per_sandbox, like, &error)) ||
        !trim("tenant", like->tenant, config->entries_per_tenant, like, &error))
        log_warning("cannot trim the audit log: %s", error->message);
}

bool audit_commit(Transaction *change, const AuditRecord *given, GError **error)
{
    /* The microseconds keep the order within a millisecond. */
    int64_t now_us = g_get_real_time();
    g_autofree char *id =
        g_strdup_printf("%03x%016" G_GINT64_MODIFIER "x", (unsigned)(now_us % 1000), random_id());
    AuditRecord record = *given;
    record.entry.time_ms = now_us / 1000;
    record.id = id;

    bool guarded = change->statements != NULL;
    g_autoptr(GStringChunk) strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    add_insert(change, record, strings);
    if (!transaction_commit(change, guarded, error))
        return false;
    make_room(&record);
    return true;
}

static AuditType type_of(const AuditEntry *entry)
{
    return entry->protocol == EGRESS_DNS    ? AUDIT_LOOKUP
           : entry->protocol == EGRESS_HTTP ? AUDIT_REQUEST
                                            : AUDIT_CONNECTION;
}

/* IDs follow from the batch, so one that is sent again adds nothing. */
bool audit_receive(const Sandbox *sandbox, Bytes body, Buffer *reply, GError **error)
{
    const char *owner = sandbox->execution.sandbox;
    g_autofree char *digest = g_compute_hmac_for_data(G_CHECKSUM_SHA256, (const uint8_t *)owner,
                                                      strlen(owner), body.data, body.size);
    g_autoptr(GStringChunk) strings = g_string_chunk_new(4 * KIB);
    g_autoptr(GArray) records = g_array_new(FALSE, FALSE, sizeof(AuditRecord));
    g_auto(Transaction) transaction = {0};
    AuditRecord record = {.tenant = sandbox->tenant, .sandbox = owner};
    while (records->len < MAX_BATCH &&
           message_list_next(&audit_entry_schema, &body, &record.entry)) {
        if (record.entry.protocol > EGRESS_HTTP)
            return fail(error, STATUS_INVALID, "an audit entry has an unknown protocol");
        g_autofree char *id = g_strdup_printf("%03x%.16s", records->len, digest);
        int64_t latest = now_ms() + MAX_CLOCK_SKEW_MS;
        record.entry.time_ms = CLAMP(record.entry.time_ms, sandbox->created_ms, latest);
        record.type = type_of(&record.entry);
        record.id = g_string_chunk_insert(strings, id);
        g_array_append_val(records, record);
        add_insert(&transaction, record, strings);
    }
    if (body.size > 0)
        return fail(error, STATUS_INVALID, "the audit entries are damaged, or more than %d",
                    MAX_BATCH);

    if (!transaction_commit(&transaction, false, error))
        return false;
    for (unsigned i = 0; i < records->len; i++)
        make_room(&g_array_index(records, AuditRecord, i));
    return true;
}

static int64_t oldest_kept_ms(void)
{
    return now_ms() - control.config->retention_days * DAY_MS;
}

bool audit_sweep(GError **error)
{
    Position oldest = {INT64_MAX};
    int64_t kept = oldest_kept_ms();
    return db_read((DbStatement){"SELECT time_ms, id FROM audit ORDER BY time_ms LIMIT 1"},
                   read_position, &oldest, error) &&
           (oldest.time_ms >= kept ||
            delete_all(DB_STATEMENT(DELETE_SOME("time_ms < ?1"), DB_NUMBER_OF(kept)), error));
}

typedef struct {
    const AuditQuery *query;
    bool (*each)(const AuditRecord *record, void *data);
    void *data;
    Position position;
    unsigned rows;
} Listing;

static bool is_wanted(const AuditQuery *query, const AuditRecord *record)
{
    const AuditEntry *entry = &record->entry;
    return (!query->tenant || g_str_equal(query->tenant, record->tenant)) &&
           (!query->type || g_str_has_prefix(audit_types[record->type], query->type)) &&
           (!query->host || host_matches(query->host, entry->host) ||
            g_str_equal(query->host, entry->address)) &&
           (!query->credential || g_str_equal(query->credential, record->credential) ||
            g_str_equal(query->credential, record->credential_id));
}

static bool lend_record(const DbValue *row, void *data)
{
    Listing *listing = data;
    g_autoptr(GStringChunk) strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    AuditRecord record;
    table_read(&table, row, &record, strings);
    read_position(row, &listing->position);
    bool more = !is_wanted(listing->query, &record) || listing->each(&record, listing->data);
    listing->rows = more ? listing->rows + 1 : 0;
    return more;
}

bool audit_list(const AuditQuery *query, bool (*each)(const AuditRecord *record, void *data),
                void *data, GError **error)
{
    int64_t since = MAX(query->since_ms, oldest_kept_ms());
    int64_t before = query->before_ms ? query->before_ms : INT64_MAX;
    Listing listing = {query, each, data, {query->oldest_first ? since : before}};
    if (query->after.id) {
        listing.position.time_ms = query->after.time;
        g_strlcpy(listing.position.id, query->after.id, NAME_SIZE);
    }
    const char *owner = query->sandbox ? query->sandbox : query->tenant ? query->tenant : "";
    g_autofree char *sql = g_strconcat(
        query->sandbox  ? "sandbox = ?1"
        : query->tenant ? "tenant = ?1"
                        : "?1 = ''",
        " AND allowed IN (?2, ?3) AND ",
        query->oldest_first
            ? "(time_ms, id) > (?4, ?5) AND time_ms < ?6 ORDER BY time_ms, id"
            : "(time_ms, id) < (?4, ?5) AND time_ms >= ?6 ORDER BY time_ms DESC, id DESC",
        " LIMIT " G_STRINGIFY(ROWS_AT_ONCE), NULL);
    do {
        Position from = listing.position;
        listing.rows = 0;
        if (!table_select(&table,
                          DB_STATEMENT(sql, DB_TEXT_OF(owner), DB_NUMBER_OF(query->only_allowed),
                                       DB_NUMBER_OF(!query->only_denied),
                                       DB_NUMBER_OF(from.time_ms), DB_TEXT_OF(from.id),
                                       DB_NUMBER_OF(query->oldest_first ? before : since)),
                          lend_record, &listing, error))
            return false;
        g_thread_yield();
    } while (listing.rows == ROWS_AT_ONCE);
    return true;
}
