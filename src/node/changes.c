#include "node/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/workers.h"
#include "node/storage.h"

#define CHANGES_VERSION 1
#define SPARE_BATCHES 2
/* How much is read at once; pages between two that are wanted are read too. */
#define READ_PAGES 1024

/* The file's last bytes. Zeroes lie between the index and this, up to a whole page. */
typedef struct {
    uint64_t count, index_hash, version;
} Trailer;

struct Changes {
    char *path;
    int fd;
    GMutex mutex;
    GArray *index;
};

static GMutex spare_mutex;
static GQueue spare;

uint64_t page_hash(const uint8_t *page)
{
    uint64_t hash = XXH3_64bits(page, PAGE);
    return hash ? hash : 1;
}

Batch *batch_take(void)
{
    LOCK_MUTEX(&spare_mutex);
    Batch *batch = g_queue_pop_head(&spare);
    if (!batch) {
        batch = g_aligned_alloc(1, sizeof *batch, 2 * MIB);
        madvise(batch, sizeof *batch, MADV_HUGEPAGE);
    }
    batch->count = 0;
    return batch;
}

void batch_return(Batch *batch)
{
    LOCK_MUTEX(&spare_mutex);
    if (spare.length < SPARE_BATCHES)
        g_queue_push_head(&spare, batch);
    else
        g_aligned_free(batch);
}

static Changes *open_file(const char *path, int flags, GError **error)
{
    int fd = storage_open(path, flags | O_DIRECT, error);
    if (fd < 0)
        return NULL;
    Changes *changes = g_new(Changes, 1);
    *changes = (Changes){g_strdup(path), fd, .index = g_array_new(FALSE, FALSE, sizeof(PageEntry))};
    return changes;
}

void changes_free(Changes *changes)
{
    g_free(changes->path);
    fd_clear(&changes->fd);
    g_mutex_clear(&changes->mutex);
    g_array_unref(changes->index);
    g_free(changes);
}

Changes *changes_create(const char *path, GError **error)
{
    return open_file(path, O_WRONLY | O_CREAT | O_EXCL, error);
}

bool changes_append(Changes *changes, Batch *batch, GError **error)
{
    LOCK_MUTEX(&changes->mutex);
    if (!fd_write_all(changes->fd, BYTES(batch->pages, batch->count * PAGE), error))
        return fail_context(error, "%s", changes->path);
    g_array_append_vals(changes->index, batch->entries, (guint)batch->count);
    batch->count = 0;
    return true;
}

static size_t tail_size(uint64_t count)
{
    return (count * sizeof(PageEntry) + sizeof(Trailer) + PAGE - 1) / PAGE * PAGE;
}

typedef uint8_t Aligned;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Aligned, g_aligned_free)

bool changes_finish(Changes *changes, GError **error)
{
    size_t index_size = changes->index->len * sizeof(PageEntry);
    size_t size = tail_size(changes->index->len);
    g_autoptr(Aligned) tail = g_aligned_alloc0(1, size, PAGE);
    if (index_size > 0)
        memcpy(tail, changes->index->data, index_size);
    Trailer trailer = {changes->index->len, XXH3_64bits(tail, index_size), CHANGES_VERSION};
    memcpy(tail + size - sizeof trailer, &trailer, sizeof trailer);

    if (!fd_write_all(changes->fd, BYTES(tail, size), error))
        return fail_context(error, "%s", changes->path);
    return fsync(changes->fd) == 0 || fail_errno(error, "cannot sync %s", changes->path);
}

static bool fail_damaged(const Changes *changes, GError **error)
{
    return fail(error, STATUS_INTERNAL, "%s is damaged", changes->path);
}

static bool read_exactly(const Changes *changes, void *memory, size_t size, uint64_t offset,
                         GError **error)
{
    return pread(changes->fd, memory, size, (off_t)offset) == (ssize_t)size ||
           fail_damaged(changes, error);
}

static bool read_index(Changes *changes, GError **error)
{
    uint64_t size = (uint64_t)lseek(changes->fd, 0, SEEK_END);
    g_autoptr(Aligned) last = g_aligned_alloc(1, PAGE, PAGE);
    if (!read_exactly(changes, last, PAGE, size - PAGE, error))
        return false;
    Trailer trailer;
    memcpy(&trailer, last + PAGE - sizeof trailer, sizeof trailer);
    if (trailer.version != CHANGES_VERSION || trailer.count > size / PAGE ||
        trailer.count * PAGE + tail_size(trailer.count) != size)
        return fail_damaged(changes, error);

    g_autoptr(Aligned) tail = g_aligned_alloc(1, tail_size(trailer.count), PAGE);
    if (!read_exactly(changes, tail, tail_size(trailer.count), trailer.count * PAGE, error))
        return false;
    if (XXH3_64bits(tail, trailer.count * sizeof(PageEntry)) != trailer.index_hash)
        return fail_damaged(changes, error);
    g_array_append_vals(changes->index, tail, (guint)trailer.count);
    return true;
}

Changes *changes_open(const char *path, GError **error)
{
    g_autoptr(Changes) changes = open_file(path, O_RDONLY, error);
    return changes && read_index(changes, error) ? g_steal_pointer(&changes) : NULL;
}

const GArray *changes_index(const Changes *changes)
{
    return changes->index;
}

static bool write_run(const PageTarget *target, const PageEntry *first, const uint8_t *pages,
                      size_t count, GError **error)
{
    errno = ENOSPC;
    return pwrite(target->fd, pages, count * PAGE,
                  (off_t)(target->offset + first->number * PAGE)) == (ssize_t)(count * PAGE) ||
           fail_errno(error, "cannot write the guest's memory");
}

/* Goes backwards, as the last of a page's entries counts. `pages` are those from `start` on. */
static bool apply_part(const Changes *changes, const PageTarget *target, const uint8_t *pages,
                       size_t start, size_t end, GError **error)
{
    const PageEntry *entries = (const PageEntry *)changes->index->data;
    while (end > start) {
        size_t first = end;
        while (first > start && target->hashes[entries[first - 1].number] == 0 &&
               (first == end || entries[first - 1].number + 1 == entries[first].number)) {
            first--;
            if (page_hash(pages + (first - start) * PAGE) != entries[first].hash)
                return fail_damaged(changes, error);
            target->hashes[entries[first].number] = entries[first].hash;
        }
        if (first < end &&
            !write_run(target, &entries[first], pages + (first - start) * PAGE, end - first, error))
            return false;
        end = first < end ? first : end - 1;
    }
    return true;
}

bool changes_apply(const Changes *changes, const PageTarget *target, GError **error)
{
    const PageEntry *entries = (const PageEntry *)changes->index->data;
    for (size_t i = 0; i < changes->index->len; i++)
        if (entries[i].number >= target->page_count)
            return fail_damaged(changes, error);

    g_autoptr(Batch) batch = batch_take();
    for (size_t end = changes->index->len; end > 0;) {
        if (target->hashes[entries[end - 1].number] != 0) {
            end--;
            continue;
        }
        size_t start = end > READ_PAGES ? end - READ_PAGES : 0;
        while (target->hashes[entries[start].number] != 0)
            start++;
        if (!read_exactly(changes, batch->pages, (end - start) * PAGE, start * PAGE, error) ||
            !apply_part(changes, target, batch->pages, start, end, error))
            return false;
        end = start;
    }
    return true;
}
