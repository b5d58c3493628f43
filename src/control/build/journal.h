/* A build's log, in the database, where any control plane can read it as it grows. For workers. */
#pragma once

#include "control/transaction.h"

#define JOURNAL_MAX_LINE_SIZE 4096

typedef enum {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_WARNING,
    LEVEL_ERROR,
} Level;

/* Start it as {build}. */
typedef struct {
    const char *build;
    char step[16]; /* "base", a step's number, or "finalize" */
    unsigned count, output_count;
    size_t output_size;
    bool full;
    Transaction pending;
    GStringChunk *strings;
} Journal;

/* A line of Space's own. It is stored at once, with all before it. */
void journal_say(Journal *journal, Level level, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* A line of a command's, in UTF-8. Past a limit they are left out. */
void journal_add_output(Journal *journal, const char *line);
void journal_flush(Journal *journal);

typedef struct {
    int64_t time_ms;
    Level level;
    const char *step, *message;
} JournalEntry;

typedef struct {
    unsigned level;         /* the least */
    int64_t offset, limit;  /* among the entries that match */
    int64_t from_ms, to_ms; /* inclusive */
    bool newest_first;
} JournalQuery;

bool journal_read(const char *build, const JournalQuery *query,
                  void (*each)(const JournalEntry *entry, void *data), void *data, GError **error);
