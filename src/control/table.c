#include "control/table.h"

#include "wire/capability.h"

void table_init(Table *table)
{
    g_autoptr(GString) names = g_string_new(NULL);
    g_autoptr(GString) parameters = g_string_new(NULL);
    for (size_t i = 0; i < table->column_count; i++) {
        g_string_append_printf(names, "%s%s", i ? ", " : "", table->columns[i].name);
        g_string_append_printf(parameters, "%s?%zu", i ? ", " : "", i + 1);
    }
    table->select = g_strdup_printf("SELECT %s FROM %s", names->str, table->name);
    table->insert = g_strdup_printf("INSERT INTO %s (%s) VALUES (%s)", table->name, names->str,
                                    parameters->str);
}

char *table_update(const Table *table, size_t end)
{
    GString *sql = g_string_new(NULL);
    g_string_printf(sql, "UPDATE %s SET ", table->name);
    for (size_t i = 1; i < end; i++)
        g_string_append_printf(sql, "%s%s = ?%zu", i > 1 ? ", " : "", table->columns[i].name,
                               i + 1);
    g_string_append_printf(sql, " WHERE %s = ?1", table->columns[0].name);
    return g_string_free(sql, FALSE);
}

static bool is_text(const Column *column)
{
    return column->field.kind == FIELD_TEXT || column->field.kind == FIELD_CHARS;
}

void table_values(const Table *table, const void *record, DbValue *values)
{
    for (size_t i = 0; i < table->column_count; i++) {
        const Column *column = &table->columns[i];
        Bytes bytes;
        uint64_t number = field_read(&column->field, record, &bytes);
        if (column->words)
            values[i] = DB_TEXT_OF(column->words[number]);
        else if (is_text(column))
            values[i] = DB_TEXT_OF((const char *)bytes.data);
        else
            values[i] = column->field.kind < FIELD_TEXT ? DB_NUMBER_OF(number) : DB_BLOB_OF(bytes);
    }
}

static uint64_t find_word(const Column *column, const char *word)
{
    for (size_t i = 0; column->words[i]; i++)
        if (g_str_equal(column->words[i], word))
            return i;
    g_error("the database has %s \"%s\", which its version does not allow", column->name, word);
}

void table_read(const Table *table, const DbValue *row, void *record, GStringChunk *strings)
{
    for (size_t i = 0; i < table->column_count; i++) {
        const Column *column = &table->columns[i];
        const char *data = (const char *)row[i].bytes.data;
        size_t size = row[i].bytes.size;
        uint64_t number = column->words ? find_word(column, data) : (uint64_t)row[i].number;
        if (column->field.kind >= FIELD_TEXT && column->field.kind != FIELD_CHARS)
            data = g_string_chunk_insert_len(strings, data, (gssize)size);
        if (!field_write(&column->field, record, number, BYTES(data, size + is_text(column))))
            g_error("the database has a damaged %s in %s", column->name, table->name);
    }
}

bool table_select(const Table *table, DbStatement where, DbRowCallback row, void *data,
                  GError **error)
{
    g_autofree char *sql = g_strconcat(table->select, " WHERE ", where.sql, NULL);
    where.sql = sql;
    return db_read(where, row, data, error);
}

static bool read_text(const DbValue *row, void *text)
{
    *(char **)text = g_strdup((const char *)row[0].bytes.data);
    return false;
}

char *table_select_text(DbStatement statement, GError **error)
{
    g_autofree char *text = NULL;
    if (!db_read(statement, read_text, &text, error))
        return NULL;
    return text ? g_steal_pointer(&text) : g_strdup("");
}

bool table_select_name(DbStatement statement, char *name, GError **error)
{
    g_autofree char *text = table_select_text(statement, error);
    g_strlcpy(name, text ? text : "", NAME_SIZE);
    return text != NULL;
}

static bool collect_text(const DbValue *row, void *texts)
{
    g_ptr_array_add(texts, g_strdup((const char *)row[0].bytes.data));
    return true;
}

GPtrArray *table_select_texts(DbStatement statement, GError **error)
{
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    return db_read(statement, collect_text, texts, error) ? g_steal_pointer(&texts) : NULL;
}

bool table_append_bytes(const DbValue *row, void *buffer)
{
    buffer_append(buffer, row[0].bytes);
    return false;
}

bool table_read_number(const DbValue *row, void *number)
{
    *(int64_t *)number = row[0].number;
    return false;
}
