/* A listing is made a batch at a time, as the stream takes it. Links below it are not followed. */
#include "guest/file.h"

#include "guest/entry.h"
#include "guest/errand.h"
#include "guest/path.h"
#include "guest/port.h"

#define BATCH_SIZE (32 * KIB)

typedef struct Level {
    struct Level *above;
    uint32_t depth;
    char *path;
    struct dirent **names;
    int count, next;
} Level;

typedef struct {
    Errand errand;
    Level *level;
    Buffer batch;
    Task task;
} Listing;

static int is_child(const struct dirent *entry)
{
    return path_is_child(entry->d_name);
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool enter(Listing *listing, const char *path)
{
    struct dirent **names;
    int count = scandir(path, &names, is_child, compare_names);
    if (count < 0)
        return false;
    Level *above = listing->level;
    listing->level = NEW(Level);
    *listing->level = (Level){above, above ? above->depth + 1 : 1, text_copy(path), names, count};
    return true;
}

static void leave(Listing *listing)
{
    auto_free Level *level = listing->level;
    listing->level = level->above;
    for (int i = 0; i < level->count; i++)
        free(level->names[i]);
    free(level->names);
    free(level->path);
}

/* What vanishes meanwhile, or cannot be examined, is left out. */
static void visit(Listing *listing, const struct dirent *name)
{
    auto_free char *path = path_join(listing->level->path, name->d_name);
    auto_buffer Buffer entry = {0};
    Failure ignored;
    if (!entry_describe(path, &entry, &ignored))
        return;
    batch_add(&listing->batch, buffer_bytes(&entry));
    if (listing->level->depth < listing->errand.call->request.list.depth &&
        path_entry_is_folder(path, name))
        enter(listing, path);
}

static void gather(Errand *errand)
{
    Listing *listing = (Listing *)errand;
    while (listing->level && buffer_size(&listing->batch) < BATCH_SIZE) {
        Level *level = listing->level;
        if (level->next < level->count)
            visit(listing, level->names[level->next++]);
        else
            leave(listing);
    }
}

static void begin(Errand *errand)
{
    if (!errand_expect_folder(errand))
        return;
    if (enter((Listing *)errand, errand->path))
        gather(errand);
    else
        failure_from_errno(&errand->failure, "cannot list '%s'", errand->path);
}

static void pump(void *data)
{
    Listing *listing = data;
    Errand *errand = &listing->errand;
    if (errand->busy)
        return;

    Stream *stream = errand->call->stream;
    for (Bytes entry; stream && batch_take(&listing->batch, &entry);)
        stream_send(stream, TAG_ITEM, entry);
    port_note_activity();
    if (stream && listing->level) {
        if (port_admits(stream, &listing->task))
            errand_continue(errand, gather);
        return;
    }
    while (listing->level)
        leave(listing);
    task_cancel(&listing->task);
    buffer_clear(&listing->batch);
    errand_end(errand);
}

static void on_lost(void *data, Status status)
{
    pump(data);
}

void file_list(Call *call)
{
    static const CallHandler handler = {.writable = pump, .lost = on_lost};
    const GuestList *request = &call->request.list;
    Listing *listing = NEW(Listing);
    listing->task = (Task){pump, listing};
    call_set_handler(call, &handler, listing);
    errand_start(&listing->errand, call, (GuestPath){request->user, request->path}, begin, pump);
}
