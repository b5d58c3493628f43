/* Structs to rows and back, by a list of their columns. The first column is the primary key. */
#pragma once

#include "control/db.h"
#include "wire/message.h"

typedef struct {
    const char *name;
    Field field;
    const char *const *words; /* for an enum that is stored by name; ends with NULL */
} Column;

/* For the `strings` of table_read(). */
#define STRING_CHUNK_SIZE 256

#define COLUMN(type, name, member) \
    {                              \
        name, FIELD(type, member)  \
    }

typedef struct {
    const char *name;
    const Column *columns;
    size_t column_count;

    /* Made by table_init(). */
    char *select; /* to be followed by a condition */
    char *insert;
} Table;

void table_init(Table *table);

/* Fills one value for each column. They borrow from `record`. */
void table_values(const Table *table, const void *record, DbValue *values);
/* What the record points to is copied into `strings`. */
void table_read(const Table *table, const DbValue *row, void *record, GStringChunk *strings);
/* Takes the statement's text as the condition. */
bool table_select(const Table *table, DbStatement where, DbRowCallback row, void *data,
                  GError **error);
/* The first column of the first row, or "" if there is none. */
char *table_select_text(DbStatement statement, GError **error);
/* The same into NAME_SIZE bytes. */
bool table_select_name(DbStatement statement, char *name, GError **error);

/* The first column of every row. */
GPtrArray *table_select_texts(DbStatement statement, GError **error);
/* A DbRowCallback that appends the first column of the first row to a Buffer. */
bool table_append_bytes(const DbValue *row, void *buffer);

/* The same into an int64_t. */
bool table_read_number(const DbValue *row, void *number);

/* An UPDATE of the columns before `end`, with the parameters of table_values(). */
char *table_update(const Table *table, size_t end);
