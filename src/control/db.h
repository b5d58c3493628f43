/* The database driver under the store. From any thread. Statements number their parameters ?1. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

typedef struct {
    enum {
        DB_NULL,
        DB_NUMBER,
        DB_TEXT,
        DB_BLOB
    } type;
    int64_t number;
    Bytes bytes; /* text in a row also ends with a NUL */
} DbValue;

#define DB_NUMBER_OF(value) ((DbValue){DB_NUMBER, .number = (int64_t)(value)})
#define DB_TEXT_OF(value) ((DbValue){DB_TEXT, .bytes = bytes_of_text(value)})
#define DB_BLOB_OF(value) ((DbValue){DB_BLOB, .bytes = (value)})

typedef struct {
    const char *sql;
    const DbValue *values;
    size_t value_count;
} DbStatement;

#define DB_STATEMENT(sql, ...)                    \
    ((DbStatement){sql, (DbValue[]){__VA_ARGS__}, \
                   sizeof((DbValue[]){__VA_ARGS__}) / sizeof(DbValue)})

/* Opens the database and brings it to the last of `migrations`, which ends with NULL. */
bool db_open(const char *path, const char *const *migrations, GError **error);

/* `row` returns whether it wants more. */
typedef bool (*DbRowCallback)(const DbValue *row, void *data);
bool db_read(DbStatement statement, DbRowCallback row, void *data, GError **error);

/*
 * One transaction. If `guarded`, and the first statement changes no row, it fails with
 * STATUS_CONFLICT. Once this returns the change survives the process, and within moments, or after
 * db_sync(), a power cut.
 */
bool db_write(const DbStatement *statements, size_t count, bool guarded, GError **error);
bool db_sync(GError **error);
