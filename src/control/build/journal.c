#include "control/build/journal.h"

#include "base/log.h"
#include "base/loop.h"

/* E2B's clients fetch 100 lines a request, and report a build only once they have them all. */
#define MAX_OUTPUT_LINES 50000
#define MAX_OUTPUT_SIZE (8 * MIB)

typedef struct {
    void (*each)(const JournalEntry *entry, void *data);
    void *data;
} Reading;

static void add(Journal *journal, Level level, const char *message)
{
    if (!journal->strings)
        journal->strings = g_string_chunk_new(JOURNAL_MAX_LINE_SIZE);
    const char *step = g_string_chunk_insert_const(journal->strings, journal->step);
    const char *text = g_string_chunk_insert(journal->strings, message);
    int64_t number = journal->count++;
    /* The build's record goes when its template is deleted. */
    transaction_add(&journal->pending,
                    DB_STATEMENT("INSERT INTO build_logs SELECT id, ?2, ?3, ?4, ?5, ?6"
                                 " FROM builds WHERE id = ?1",
                                 DB_TEXT_OF(journal->build), DB_NUMBER_OF(number),
                                 DB_NUMBER_OF(now_ms()), DB_NUMBER_OF(level), DB_TEXT_OF(step),
                                 DB_TEXT_OF(text)));
}

void journal_flush(Journal *journal)
{
    g_autoptr(GError) error = NULL;
    if (journal->strings && !transaction_commit(&journal->pending, false, &error))
        log_warning("build %s: lines of its log are lost: %s", journal->build, error->message);
    transaction_clear(&journal->pending);
    g_clear_pointer(&journal->strings, g_string_chunk_free);
}

void journal_say(Journal *journal, Level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *valid = g_utf8_make_valid(message, -1);
    add(journal, level, valid);
    journal_flush(journal);
}

void journal_add_output(Journal *journal, const char *line)
{
    if (journal->full)
        return;
    journal->output_size += strlen(line);
    journal->full =
        ++journal->output_count > MAX_OUTPUT_LINES || journal->output_size > MAX_OUTPUT_SIZE;
    if (journal->full)
        add(journal, LEVEL_WARNING, "The log is full: further output shows only if a step fails");
    else
        add(journal, LEVEL_INFO, line);
}

static bool lend_entry(const DbValue *row, void *data)
{
    Reading *reading = data;
    JournalEntry entry = {row[0].number, (Level)row[1].number, (const char *)row[2].bytes.data,
                          (const char *)row[3].bytes.data};
    reading->each(&entry, reading->data);
    return true;
}

#define SELECT_ENTRIES(order)                                                         \
    "SELECT time_ms, level, step, message FROM build_logs"                            \
    " WHERE build = ?1 AND level >= ?2 AND time_ms BETWEEN ?3 AND ?4 ORDER BY " order \
    " LIMIT ?5 OFFSET ?6"

bool journal_read(const char *build, const JournalQuery *query,
                  void (*each)(const JournalEntry *entry, void *data), void *data, GError **error)
{
    const char *sql =
        query->newest_first ? SELECT_ENTRIES("number DESC") : SELECT_ENTRIES("number");
    return db_read(DB_STATEMENT(sql, DB_TEXT_OF(build), DB_NUMBER_OF(query->level),
                                DB_NUMBER_OF(query->from_ms), DB_NUMBER_OF(query->to_ms),
                                DB_NUMBER_OF(query->limit), DB_NUMBER_OF(query->offset)),
                   lend_entry, &(Reading){each, data}, error);
}
