/*
 * An image is cut into aligned windows, and each that differs from the base becomes one chunk: a
 * map with one byte for each page, then the pages that the map calls PAGE_DATA. A chunk does not
 * say where it belongs, so equal windows are stored once. Beyond its end a file reads as zeroes,
 * and no base at all is an empty one.
 */
#include "node/delta.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/workers.h"
#include "node/extents.h"
#include "node/parallel.h"

#define PAGE (4 * KIB)
#define WINDOW_PAGES ((size_t)1024)
#define WINDOW (WINDOW_PAGES * PAGE)

/* Pages are compared in batches that stay in the CPU's cache. */
#define BATCH_PAGES ((size_t)64)
/* A write or a hole costs more than rewriting this many pages along with their neighbours. */
#define SHORT_RUN_PAGES 4

/* A base that shares few blocks is still used if it has this part of the image's sampled pages. */
#define SAMPLES 128
#define USEFUL_SAMPLES (SAMPLES / 8)

enum {
    PAGE_KEPT,
    PAGE_DATA,
    PAGE_ZERO
};

typedef struct {
    const Keyring *keyring;
    int file, base;
    uint64_t size;
    GArray *chunks;
    /* Writes to one file take turns anyway, and a turn for each window costs less. */
    GMutex writing;

    /* Only for storing. */
    Pins *pins;
    GArray *ranges;
} Transfer;

static const uint8_t zero_page[PAGE];

static bool file_size(int fd, uint64_t *size, GError **error)
{
    struct stat status = {0};
    if (fd >= 0 && fstat(fd, &status) < 0)
        return fail_errno(error, "cannot examine an image");
    *size = (uint64_t)status.st_size;
    return true;
}

/* How much of these pages lies within the image. */
static size_t clip(const Transfer *transfer, uint64_t offset, size_t pages)
{
    return offset < transfer->size ? MIN(pages * PAGE, transfer->size - offset) : 0;
}

static bool read_pages(const Transfer *transfer, int fd, uint64_t offset, size_t pages,
                       uint8_t *memory, GError **error)
{
    size_t wanted = fd < 0 ? 0 : clip(transfer, offset, pages), done = 0;
    while (done < wanted) {
        ssize_t size =
            TEMP_FAILURE_RETRY(pread(fd, memory + done, wanted - done, (off_t)(offset + done)));
        if (size < 0)
            return fail_errno(error, "cannot read an image");
        if (size == 0)
            break;
        done += (size_t)size;
    }
    memset(memory + done, 0, pages * PAGE - done);
    return true;
}

static size_t run_length(const uint8_t *map, size_t first)
{
    size_t end = first + 1;
    while (end < WINDOW_PAGES && map[end] == map[first])
        end++;
    return end - first;
}

static uint8_t classify(const uint8_t *page, const uint8_t *base_page)
{
    if (memcmp(page, base_page, PAGE) == 0)
        return PAGE_KEPT;
    return memcmp(page, zero_page, PAGE) == 0 ? PAGE_ZERO : PAGE_DATA;
}

/* Marks as PAGE_DATA each page of the window that a range touches, and counts them. */
static size_t mark_candidates(const GArray *ranges, uint64_t start, uint8_t *map)
{
    const Range *all = (const Range *)(const void *)ranges->data;
    size_t low = 0, count = 0;
    for (size_t high = ranges->len; low < high;) {
        size_t middle = (low + high) / 2;
        if (all[middle].offset + all[middle].size <= start)
            low = middle + 1;
        else
            high = middle;
    }
    for (size_t i = low; i < ranges->len && all[i].offset < start + WINDOW; i++) {
        size_t first = (MAX(all[i].offset, start) - start) / PAGE;
        size_t end = (MIN(all[i].offset + all[i].size - start, WINDOW) + PAGE - 1) / PAGE;
        memset(map + first, PAGE_DATA, end - first);
        count += end - first;
    }
    return MIN(count, WINDOW_PAGES);
}

static bool store_window(void *data, size_t index, GError **error)
{
    const Transfer *transfer = data;
    Chunk *chunk = &g_array_index(transfer->chunks, Chunk, index);
    uint64_t start = (uint64_t)chunk->window * WINDOW;
    uint8_t map[WINDOW_PAGES] = {PAGE_KEPT};
    size_t candidates = mark_candidates(transfer->ranges, start, map);

    g_autofree uint8_t *contents = g_malloc(sizeof map + candidates * PAGE);
    g_autofree uint8_t *theirs = g_malloc(BATCH_PAGES * PAGE);
    uint8_t *end = contents + sizeof map;
    bool differs = false;
    for (size_t first = 0, count; first < WINDOW_PAGES; first += count) {
        count = run_length(map, first);
        if (map[first] == PAGE_KEPT)
            continue;
        count = MIN(count, BATCH_PAGES);
        uint8_t *ours = end;
        if (!read_pages(transfer, transfer->file, start + first * PAGE, count, ours, error) ||
            !read_pages(transfer, transfer->base, start + first * PAGE, count, theirs, error))
            return false;
        for (size_t i = 0; i < count; i++) {
            map[first + i] = classify(ours + i * PAGE, theirs + i * PAGE);
            differs = differs || map[first + i] != PAGE_KEPT;
            if (map[first + i] == PAGE_DATA)
                end = (uint8_t *)memmove(end, ours + i * PAGE, PAGE) + PAGE;
        }
    }
    memcpy(contents, map, sizeof map);
    return !differs || chunk_store(transfer->keyring, transfer->pins,
                                   BYTES(contents, (size_t)(end - contents)), chunk, error);
}

static uint64_t total_size(const GArray *ranges)
{
    uint64_t total = 0;
    for (unsigned i = 0; i < ranges->len; i++)
        total += g_array_index(ranges, Range, i).size;
    return total;
}

/* Extents say nothing of a copy that shares no blocks, or of files that are compressed. */
static bool resembles_base(const Transfer *transfer, const GArray *filled, bool *resembles,
                           GError **error)
{
    uint64_t stride = MAX(total_size(filled) / SAMPLES, PAGE), skip = 0;
    unsigned alike = 0;
    for (unsigned i = 0; i < filled->len && alike < USEFUL_SAMPLES; i++) {
        Range range = g_array_index(filled, Range, i);
        for (; skip < range.size; skip += stride) {
            uint8_t ours[PAGE], theirs[PAGE];
            uint64_t offset = (range.offset + skip) / PAGE * PAGE;
            if (!read_pages(transfer, transfer->file, offset, 1, ours, error) ||
                !read_pages(transfer, transfer->base, offset, 1, theirs, error))
                return false;
            alike += memcmp(ours, theirs, PAGE) == 0 && memcmp(ours, zero_page, PAGE) != 0;
        }
        skip -= range.size;
    }
    *resembles = alike >= USEFUL_SAMPLES;
    return true;
}

/* Returns the ranges to look at, and drops the base if it is of no use. */
static GArray *choose_ranges(Transfer *transfer, GError **error)
{
    g_autoptr(GArray) filled = extents_differing(transfer->file, -1, error);
    if (!filled || transfer->base < 0)
        return g_steal_pointer(&filled);
    g_autoptr(GArray) changed = extents_differing(transfer->file, transfer->base, error);
    if (!changed)
        return NULL;
    bool useful = total_size(changed) < total_size(filled);
    if (!useful && !resembles_base(transfer, filled, &useful, error))
        return NULL;
    if (!useful)
        transfer->base = -1;
    return g_array_ref(useful ? changed : filled);
}

/* A Chunk, not yet stored, for each window that a range touches. */
static GArray *list_windows(const GArray *ranges)
{
    GArray *chunks = g_array_new(false, false, sizeof(Chunk));
    uint64_t next = 0;
    for (unsigned i = 0; i < ranges->len; i++) {
        Range range = g_array_index(ranges, Range, i);
        for (next = MAX(next, range.offset / WINDOW); next * WINDOW < range.offset + range.size;)
            g_array_append_vals(chunks, &(Chunk){.window = (uint32_t)next++}, 1);
    }
    return chunks;
}

bool delta_store(const Keyring *keyring, Pins *pins, int file, int base, Delta *delta,
                 GError **error)
{
    Transfer transfer = {keyring, file, base, .pins = pins};
    if (!file_size(file, &transfer.size, error))
        return false;
    g_autoptr(GArray) ranges = choose_ranges(&transfer, error);
    if (!ranges || !file_size(transfer.base, &delta->base_size, error))
        return false;
    g_autoptr(GArray) windows = list_windows(ranges);
    transfer.ranges = ranges;
    transfer.chunks = windows;
    if (!parallel_for(windows->len, store_window, &transfer, error))
        return false;

    delta->size = transfer.size;
    delta->chunks = g_array_new(false, false, sizeof(Chunk));
    for (unsigned i = 0; i < windows->len; i++)
        if (g_array_index(windows, Chunk, i).stored_size > 0)
            g_array_append_val(delta->chunks, g_array_index(windows, Chunk, i));
    return true;
}

static bool is_well_formed(Bytes contents)
{
    if (contents.size < WINDOW_PAGES)
        return false;
    size_t pages = 0;
    for (size_t i = 0; i < WINDOW_PAGES; i++) {
        if (contents.data[i] > PAGE_ZERO)
            return false;
        pages += contents.data[i] == PAGE_DATA;
    }
    return contents.size == WINDOW_PAGES + pages * PAGE;
}

/* How many pages to write at once: up to the last change before a long run without data. */
static size_t span_length(const uint8_t *map, size_t first)
{
    size_t end = first;
    for (size_t page = first, count; page < WINDOW_PAGES; page += count) {
        count = run_length(map, page);
        if (map[page] != PAGE_DATA && count > SHORT_RUN_PAGES)
            break;
        if (map[page] != PAGE_KEPT)
            end = page + count;
    }
    return end - first;
}

static bool write_pages(const Transfer *transfer, uint64_t offset, size_t pages,
                        const uint8_t *memory, GError **error)
{
    for (size_t wanted = clip(transfer, offset, pages), done = 0; done < wanted;) {
        ssize_t size = TEMP_FAILURE_RETRY(
            pwrite(transfer->file, memory + done, wanted - done, (off_t)(offset + done)));
        if (size < 0)
            return fail_errno(error, "cannot write an image");
        done += (size_t)size;
    }
    return true;
}

/* `map` starts at the span's first page. Takes the span's data from `*data`. */
static bool write_span(const Transfer *transfer, uint64_t offset, const uint8_t *map, size_t pages,
                       const uint8_t **data, GError **error)
{
    bool has_gaps = memchr(map, PAGE_KEPT, pages);
    if (!has_gaps && !memchr(map, PAGE_ZERO, pages)) {
        *data += pages * PAGE;
        return write_pages(transfer, offset, pages, *data - pages * PAGE, error);
    }
    g_autofree uint8_t *span = g_malloc(pages * PAGE);
    if (!read_pages(transfer, has_gaps ? transfer->base : -1, offset, pages, span, error))
        return false;
    for (size_t i = 0; i < pages; i++) {
        if (map[i] != PAGE_KEPT)
            memcpy(span + i * PAGE, map[i] == PAGE_DATA ? *data : zero_page, PAGE);
        if (map[i] == PAGE_DATA)
            *data += PAGE;
    }
    return write_pages(transfer, offset, pages, span, error);
}

static bool punch_hole(const Transfer *transfer, uint64_t offset, size_t pages, GError **error)
{
    return fallocate(transfer->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                     (off_t)(pages * PAGE)) == 0 ||
           fail_errno(error, "cannot make a hole in an image");
}

static bool fetch_window(void *data, size_t index, GError **error)
{
    Transfer *transfer = data;
    const Chunk *chunk = &g_array_index(transfer->chunks, Chunk, index);
    auto_buffer Buffer buffer = {0};
    if (!chunk_load(transfer->keyring, chunk, &buffer, error))
        return false;
    Bytes contents = buffer_bytes(&buffer);
    if (!is_well_formed(contents)) {
        g_autofree char *key = chunk_key(transfer->keyring->tenant, chunk);
        return sealed_fail_damaged(error, key);
    }

    LOCK_MUTEX(&transfer->writing);
    const uint8_t *map = contents.data, *pages = map + WINDOW_PAGES;
    for (size_t first = 0, count; first < WINDOW_PAGES; first += count) {
        uint64_t offset = (uint64_t)chunk->window * WINDOW + first * PAGE;
        count = run_length(map, first);
        if (map[first] == PAGE_KEPT)
            continue;
        bool hole = map[first] == PAGE_ZERO && count > SHORT_RUN_PAGES;
        if (!hole)
            count = span_length(map, first);
        if (!(hole ? punch_hole(transfer, offset, count, error)
                   : write_span(transfer, offset, map + first, count, &pages, error)))
            return false;
    }
    return true;
}

static bool clone_base(const Delta *delta, int base, int file, GError **error)
{
    uint64_t size;
    if (!file_size(base, &size, error))
        return false;
    if (size != delta->base_size)
        return fail(error, STATUS_CONFLICT, "the template is not the one that it was stored with");
    return ioctl(file, FICLONE, base) == 0 || fail_errno(error, "cannot reflink the template");
}

bool delta_fetch(const Keyring *keyring, const Delta *delta, int base, int file, GError **error)
{
    Transfer transfer = {keyring, file, delta->base_size > 0 ? base : -1, delta->size,
                         delta->chunks};
    if (delta->base_size > 0 && !clone_base(delta, base, file, error))
        return false;
    if (delta->size != delta->base_size && ftruncate(file, (off_t)delta->size) < 0)
        return fail_errno(error, "cannot set the size of an image");
    return parallel_for(delta->chunks->len, fetch_window, &transfer, error);
}
