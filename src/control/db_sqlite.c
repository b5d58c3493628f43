/*
 * One connection makes all writes and checkpoints, since SQLite before 3.51.3 has a race between
 * two. Another reads, so that a long listing holds up no create. Commits do not wait for the disk:
 * a thread syncs the log just after them.
 */
#include "control/db.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/workers.h"

#define MAX_COLUMNS 64
#define SYNC_DELAY_US (50 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    GMutex mutex;
    sqlite3 *handle;
    GHashTable *prepared; /* by their text */
} Connection;

static Connection writer, reader;
static char *log_path;
static GCond written;
static bool unsynced; /* under the writer's mutex */

static bool fail_sqlite(Connection *connection, GError **error)
{
    int code = sqlite3_errcode(connection->handle);
    return fail(error, code == SQLITE_FULL ? STATUS_NO_SPACE : STATUS_INTERNAL, "database: %s",
                sqlite3_errmsg(connection->handle));
}

static sqlite3_stmt *prepare(Connection *connection, DbStatement statement)
{
    sqlite3_stmt *prepared = g_hash_table_lookup(connection->prepared, statement.sql);
    if (!prepared) {
        if (sqlite3_prepare_v3(connection->handle, statement.sql, -1, SQLITE_PREPARE_PERSISTENT,
                               &prepared, NULL) != SQLITE_OK)
            return NULL;
        g_hash_table_insert(connection->prepared, g_strdup(statement.sql), prepared);
    }
    for (int i = 0; i < (int)statement.value_count; i++) {
        const DbValue *value = &statement.values[i];
        const char *bytes = value->bytes.size > 0 ? (const char *)value->bytes.data : "";
        if (value->type == DB_NUMBER)
            sqlite3_bind_int64(prepared, i + 1, value->number);
        else if (value->type == DB_TEXT)
            sqlite3_bind_text(prepared, i + 1, bytes, (int)value->bytes.size, SQLITE_STATIC);
        else if (value->type == DB_BLOB)
            sqlite3_bind_blob(prepared, i + 1, bytes, (int)value->bytes.size, SQLITE_STATIC);
    }
    return prepared;
}

static DbValue read_column(sqlite3_stmt *prepared, int column)
{
    DbValue value = {.bytes = NO_BYTES};
    const void *bytes = NULL;
    switch (sqlite3_column_type(prepared, column)) {
    case SQLITE_INTEGER:
        value.type = DB_NUMBER;
        value.number = sqlite3_column_int64(prepared, column);
        break;
    case SQLITE_TEXT:
        value.type = DB_TEXT;
        bytes = sqlite3_column_text(prepared, column);
        break;
    case SQLITE_BLOB:
        value.type = DB_BLOB;
        bytes = sqlite3_column_blob(prepared, column);
        break;
    default:
        break;
    }
    if (bytes)
        value.bytes = BYTES(bytes, (size_t)sqlite3_column_bytes(prepared, column));
    return value;
}

static bool run(Connection *connection, DbStatement statement, DbRowCallback callback, void *data,
                GError **error)
{
    sqlite3_stmt *prepared = prepare(connection, statement);
    if (!prepared)
        return fail_sqlite(connection, error);

    int result;
    while ((result = sqlite3_step(prepared)) == SQLITE_ROW && callback) {
        DbValue row[MAX_COLUMNS];
        int count = sqlite3_column_count(prepared);
        g_assert(count > 0 && count <= MAX_COLUMNS);
        for (int column = 0; column < count; column++)
            row[column] = read_column(prepared, column);
        if (!callback(row, data))
            break;
    }
    bool done = result == SQLITE_DONE || result == SQLITE_ROW || fail_sqlite(connection, error);
    sqlite3_reset(prepared);
    sqlite3_clear_bindings(prepared);
    return done;
}

bool db_read(DbStatement statement, DbRowCallback row, void *data, GError **error)
{
    LOCK_MUTEX(&reader.mutex);
    return run(&reader, statement, row, data, error);
}

static bool run_all(const DbStatement *statements, size_t count, bool guarded, GError **error)
{
    for (size_t i = 0; i < count; i++) {
        if (!run(&writer, statements[i], NULL, NULL, error))
            return false;
        if (i == 0 && guarded && sqlite3_changes(writer.handle) == 0)
            return fail(error, STATUS_CONFLICT, "the record was changed by another request");
    }
    return true;
}

bool db_write(const DbStatement *statements, size_t count, bool guarded, GError **error)
{
    LOCK_MUTEX(&writer.mutex);
    if (!run(&writer, (DbStatement){"BEGIN IMMEDIATE"}, NULL, NULL, error))
        return false;
    if (!run_all(statements, count, guarded, error) ||
        !run(&writer, (DbStatement){"COMMIT"}, NULL, NULL, error)) {
        run(&writer, (DbStatement){"ROLLBACK"}, NULL, NULL, NULL);
        return false;
    }
    if (!unsynced)
        g_cond_signal(&written);
    unsynced = true;
    return true;
}

/* SQLite holds no lock on the log, so closing it here releases none. */
bool db_sync(GError **error)
{
    auto_fd int fd = open(log_path, O_RDONLY | O_CLOEXEC);
    return (fd >= 0 && fdatasync(fd) == 0) || fail_errno(error, "cannot sync %s", log_path);
}

static void *sync_after_writes(void *unused)
{
    for (;;) {
        g_mutex_lock(&writer.mutex);
        while (!unsynced)
            g_cond_wait(&written, &writer.mutex);
        g_mutex_unlock(&writer.mutex);

        g_usleep(SYNC_DELAY_US);
        g_mutex_lock(&writer.mutex);
        unsynced = false;
        g_mutex_unlock(&writer.mutex);

        g_autoptr(GError) error = NULL;
        if (!db_sync(&error))
            log_warning("%s", error->message);
    }
    return NULL;
}

static bool execute(Connection *connection, const char *script, GError **error)
{
    return sqlite3_exec(connection->handle, script, NULL, NULL, NULL) == SQLITE_OK ||
           fail_sqlite(connection, error);
}

static bool connect_to(Connection *connection, const char *path, int flags, GError **error)
{
    connection->prepared = g_hash_table_new(g_str_hash, g_str_equal);
    if (sqlite3_open_v2(path, &connection->handle, flags | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return fail_sqlite(connection, error);
    return execute(connection, "PRAGMA busy_timeout = 5000; PRAGMA temp_store = MEMORY", error);
}

static bool read_version(const DbValue *row, void *version)
{
    *(int64_t *)version = row[0].number;
    return false;
}

static bool migrate(const char *const *migrations, GError **error)
{
    int64_t version = 0, newest = g_strv_length((char **)migrations);
    if (!run(&writer, (DbStatement){"PRAGMA user_version"}, read_version, &version, error))
        return false;
    if (version > newest)
        return fail(error, STATUS_UNSUPPORTED, "the database is from a later release of Space");
    for (; version < newest; version++) {
        g_autofree char *script =
            g_strdup_printf("BEGIN; %s; PRAGMA user_version = %" G_GINT64_FORMAT "; COMMIT",
                            migrations[version], version + 1);
        if (!execute(&writer, script, error))
            return fail_context(error, "migration %" G_GINT64_FORMAT, version + 1);
    }
    return true;
}

bool db_open(const char *path, const char *const *migrations, GError **error)
{
    if (!connect_to(&writer, path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, error) ||
        !execute(&writer, "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON", error) ||
        !migrate(migrations, error) || !execute(&writer, "PRAGMA synchronous = NORMAL", error) ||
        !connect_to(&reader, path, SQLITE_OPEN_READONLY, error))
        return fail_context(error, "%s", path);
    log_path = g_strconcat(path, "-wal", NULL);
    g_thread_unref(g_thread_new("sync", sync_after_writes, NULL));
    return true;
}
