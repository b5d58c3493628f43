#include "guest/ledger.h"

#include "guest/list.h"
#include "guest/table.h"

typedef struct {
    LedgerEntry entry;
    uint64_t id;
    Link link;
    uint8_t reply[];
} Line;

static Table lines;
static List ended;
static size_t reply_bytes;

const LedgerEntry *ledger_find(uint64_t id)
{
    Line *line = table_get(&lines, id);
    return line ? &line->entry : NULL;
}

void ledger_erase(uint64_t id)
{
    Line *line = table_get(&lines, id);
    if (!line)
        return;
    table_remove(&lines, id, line);
    link_remove(&line->link);
    reply_bytes -= line->entry.reply.size;
    free(line);
}

void ledger_record(uint64_t id, LedgerEntry entry)
{
    if (id == 0)
        return;
    Line *line = allocated(malloc(sizeof *line + entry.reply.size));
    *line = (Line){.entry = entry, .id = id};
    if (entry.reply.size > 0)
        memcpy(line->reply, entry.reply.data, entry.reply.size);
    line->entry.reply.data = line->reply;

    ledger_erase(id);
    table_set(&lines, id, line);
    reply_bytes += entry.reply.size;
    if (!entry.call && !entry.feed)
        list_append(&ended, &line->link);
    while (ended.first && (ended.count > LEDGER_MAX_REPLIES || reply_bytes > LEDGER_MAX_BYTES))
        ledger_erase(CONTAINER_OF(ended.first, Line, link)->id);
}
