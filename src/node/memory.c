#include "node/memory.h"

#include <unistd.h>

#include "base/error.h"

/* Each thread takes this many pages at a time, which stay in its cache until they are hashed. */
#define SLICE_PAGES 128
#define PAGEMAP_PAGES 4096
#define THREADS 2
/* Up to this, all that has changed waits in the batches until the guest runs again. */
#define PRECOPY_ABOVE_PAGES (THREADS * BATCH_PAGES)

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

typedef struct {
    Memory *memory;
    Changes *changes; /* NULL only counts the written pages */
    Batch *batch;
    uint64_t written_pages;
    GError *error;
} Scanner;

struct Memory {
    FdList proc;
    uint64_t address, page_count;
    uint64_t *hashes; /* the VM's */
    int next_part;
    Scanner scanners[THREADS];
};

/* The guest's memory is the VMM's one private, writable mapping of a file of that size. */
static bool find_mapping(Memory *memory, GError **error)
{
    g_autoptr(GIOChannel) lines = g_io_channel_unix_new(memory->proc.fds[MEMORY_FD_MAPS]);
    g_io_channel_set_encoding(lines, NULL, NULL);
    g_autoptr(GString) line = g_string_new(NULL);
    while (g_io_channel_read_line_string(lines, line, NULL, NULL) == G_IO_STATUS_NORMAL) {
        char *rest;
        memory->address = g_ascii_strtoull(line->str, &rest, 16);
        uint64_t end = g_ascii_strtoull(rest + 1, &rest, 16);
        if (end - memory->address == memory->page_count * PAGE &&
            g_str_has_prefix(rest, " rw-p 00000000 ") && strchr(rest, '/'))
            return true;
    }
    return fail(error, STATUS_INTERNAL, "the VMM does not map the guest's memory");
}

Memory *memory_open(Vm *vm, GError **error)
{
    g_autoptr(Memory) memory = g_new0(Memory, 1);
    memory->page_count = machine_memory_size(&vm->record.machine) / PAGE;
    if (!vm_open_memory(vm, &memory->proc, error) || !find_mapping(memory, error))
        return NULL;
    if (!vm->page_hashes)
        vm->page_hashes = g_new0(uint64_t, memory->page_count);
    memory->hashes = vm->page_hashes;
    return g_steal_pointer(&memory);
}

void memory_free(Memory *memory)
{
    for (int i = 0; i < THREADS; i++)
        g_clear_pointer(&memory->scanners[i].batch, batch_return);
    fd_list_clear(&memory->proc);
    g_free(memory);
}

PageTarget memory_target(Memory *memory)
{
    return (PageTarget){memory->proc.fds[MEMORY_FD_MEM], memory->address, memory->page_count,
                        memory->hashes};
}

static bool was_written(uint64_t entry)
{
    return (entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) && !(entry & PAGEMAP_FILE);
}

/* Reads the pages to the end of the batch, and keeps there those that have changed. */
static bool take_changed(Scanner *scanner, uint64_t first, size_t count)
{
    Memory *memory = scanner->memory;
    Batch *batch = scanner->batch;
    if (batch->count + count > BATCH_PAGES &&
        !changes_append(scanner->changes, batch, &scanner->error))
        return false;

    const uint8_t *page = batch->pages + batch->count * PAGE;
    if (pread(memory->proc.fds[MEMORY_FD_MEM], (void *)page, count * PAGE,
              (off_t)(memory->address + first * PAGE)) != (ssize_t)(count * PAGE))
        return fail(&scanner->error, STATUS_INTERNAL, "cannot read the guest's memory");
    for (uint64_t number = first; number < first + count; number++, page += PAGE) {
        uint64_t hash = page_hash(page);
        if (hash == memory->hashes[number])
            continue;
        memory->hashes[number] = hash;
        uint8_t *place = batch->pages + batch->count * PAGE;
        if (place != page)
            memcpy(place, page, PAGE);
        batch->entries[batch->count++] = (PageEntry){number, hash};
    }
    return true;
}

static bool scan_part(Scanner *scanner, uint64_t start)
{
    Memory *memory = scanner->memory;
    uint64_t entries[PAGEMAP_PAGES];
    size_t count = MIN(PAGEMAP_PAGES, memory->page_count - start);
    if (pread(memory->proc.fds[MEMORY_FD_PAGEMAP], entries, count * sizeof *entries,
              (off_t)((memory->address / PAGE + start) * sizeof *entries)) !=
        (ssize_t)(count * sizeof *entries))
        return fail(&scanner->error, STATUS_INTERNAL, "cannot read the VMM's page map");

    for (size_t first = 0, end; first < count; first = MAX(end, first + 1)) {
        for (end = first; end < MIN(count, first + SLICE_PAGES) && was_written(entries[end]);)
            end++;
        scanner->written_pages += end - first;
        if (end > first && scanner->changes && !take_changed(scanner, start + first, end - first))
            return false;
    }
    return true;
}

static void *scan_parts(void *data)
{
    Scanner *scanner = data;
    Memory *memory = scanner->memory;
    uint64_t start;
    do
        start = (uint64_t)g_atomic_int_add(&memory->next_part, 1) * PAGEMAP_PAGES;
    while (start < memory->page_count && scan_part(scanner, start));
    return NULL;
}

static bool scan(Memory *memory, Changes *changes, GError **error)
{
    GThread *threads[THREADS] = {NULL};
    memory->next_part = 0;
    for (int i = 0; i < THREADS; i++) {
        Scanner *scanner = &memory->scanners[i];
        *scanner = (Scanner){memory, changes, scanner->batch ? scanner->batch : batch_take()};
        if (i > 0)
            threads[i] = g_thread_new("scan", scan_parts, scanner);
    }
    scan_parts(&memory->scanners[0]);

    GError *first = NULL;
    for (int i = 0; i < THREADS; i++) {
        g_clear_pointer(&threads[i], g_thread_join);
        g_autoptr(GError) fault = g_steal_pointer(&memory->scanners[i].error);
        if (!first)
            first = g_steal_pointer(&fault);
    }
    if (first)
        g_propagate_error(error, first);
    return !first;
}

bool memory_precopy(Memory *memory, Changes *changes, GError **error)
{
    if (!scan(memory, NULL, error))
        return false;
    uint64_t written = 0;
    for (int i = 0; i < THREADS; i++)
        written += memory->scanners[i].written_pages;
    return written <= PRECOPY_ABOVE_PAGES ||
           (scan(memory, changes, error) && memory_flush(memory, changes, error));
}

bool memory_capture(Memory *memory, Changes *changes, GError **error)
{
    return scan(memory, changes, error);
}

bool memory_flush(Memory *memory, Changes *changes, GError **error)
{
    for (int i = 0; i < THREADS; i++)
        if (!changes_append(changes, memory->scanners[i].batch, error))
            return false;
    return true;
}
