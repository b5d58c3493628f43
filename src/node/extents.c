/*
 * Walks the extent maps of both files side by side. Wherever the kernel cannot say exactly which
 * blocks hold a range, the range counts as different: that costs a comparison, and never data.
 */
#include "node/extents.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/error.h"

#define BATCH_EXTENTS 2048

/* A compressed extent has the address of its start, whichever part of it the file uses. */
#define INEXACT_FLAGS                                                         \
    (FIEMAP_EXTENT_UNKNOWN | FIEMAP_EXTENT_DELALLOC | FIEMAP_EXTENT_ENCODED | \
     FIEMAP_EXTENT_NOT_ALIGNED | FIEMAP_EXTENT_DATA_INLINE | FIEMAP_EXTENT_DATA_TAIL)

typedef struct {
    int fd;
    uint64_t size;
    dev_t device;
    struct fiemap *batch;
    uint32_t next; /* the first extent of the batch that is not yet passed */
    bool last_batch;
} Map;

typedef enum {
    SPAN_ZEROES,
    SPAN_BLOCKS,
    SPAN_INEXACT,
} SpanKind;

/* What a file has from some offset up to `end`. */
typedef struct {
    SpanKind kind;
    uint64_t address, end;
} Span;

static void map_clear(Map *map)
{
    g_free(map->batch);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Map, map_clear)

static bool map_load(Map *map, uint64_t offset, uint32_t flags, GError **error)
{
    *map->batch = (struct fiemap){.fm_start = offset,
                                  .fm_length = FIEMAP_MAX_OFFSET - offset,
                                  .fm_flags = flags,
                                  .fm_extent_count = BATCH_EXTENTS};
    if (ioctl(map->fd, FS_IOC_FIEMAP, map->batch) < 0)
        return fail_errno(error, "cannot map a file's extents");
    map->next = 0;
    map->last_batch = map->batch->fm_mapped_extents < BATCH_EXTENTS;
    return true;
}

static bool map_open(Map *map, int fd, GError **error)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot examine a file");
    *map = (Map){.fd = fd, .size = (uint64_t)status.st_size, .device = status.st_dev};
    map->batch = g_malloc(sizeof(struct fiemap) + BATCH_EXTENTS * sizeof(struct fiemap_extent));
    return map_load(map, 0, FIEMAP_FLAG_SYNC, error);
}

static Span span_within(const struct fiemap_extent *extent, uint64_t offset)
{
    if (offset < extent->fe_logical)
        return (Span){SPAN_ZEROES, .end = extent->fe_logical};
    uint64_t end = extent->fe_logical + extent->fe_length;
    if (extent->fe_flags & INEXACT_FLAGS)
        return (Span){SPAN_INEXACT, .end = end};
    if (extent->fe_flags & FIEMAP_EXTENT_UNWRITTEN)
        return (Span){SPAN_ZEROES, .end = end};
    return (Span){SPAN_BLOCKS, extent->fe_physical + (offset - extent->fe_logical), end};
}

/* Offsets must not go back. */
static bool map_span(Map *map, uint64_t offset, Span *span, GError **error)
{
    *span = (Span){SPAN_ZEROES, .end = UINT64_MAX};
    while (offset < map->size) {
        for (; map->next < map->batch->fm_mapped_extents; map->next++) {
            const struct fiemap_extent *extent = &map->batch->fm_extents[map->next];
            if (offset < extent->fe_logical + extent->fe_length) {
                *span = span_within(extent, offset);
                span->end = MIN(span->end, map->size);
                return true;
            }
        }
        if (map->last_batch)
            break;
        if (!map_load(map, offset, 0, error))
            return false;
    }
    return true;
}

static bool spans_match(Span a, Span b, bool one_volume)
{
    return a.kind == b.kind && (a.kind == SPAN_ZEROES ||
                                (a.kind == SPAN_BLOCKS && one_volume && a.address == b.address));
}

static void add_range(GArray *ranges, Range range)
{
    Range *last = ranges->len > 0 ? &g_array_index(ranges, Range, ranges->len - 1) : NULL;
    if (last && last->offset + last->size == range.offset)
        last->size += range.size;
    else
        g_array_append_val(ranges, range);
}

GArray *extents_differing(int file, int base, GError **error)
{
    g_auto(Map) ours = {0}, theirs = {0};
    if (!map_open(&ours, file, error) || (base >= 0 && !map_open(&theirs, base, error)))
        return NULL;

    g_autoptr(GArray) ranges = g_array_new(false, false, sizeof(Range));
    for (uint64_t offset = 0, end; offset < ours.size; offset = end) {
        Span a, b;
        if (!map_span(&ours, offset, &a, error) || !map_span(&theirs, offset, &b, error))
            return NULL;
        end = MIN(MIN(a.end, b.end), ours.size);
        if (!spans_match(a, b, ours.device == theirs.device))
            add_range(ranges, (Range){offset, end - offset});
    }
    return g_steal_pointer(&ranges);
}

bool extents_differing_size(int file, int base, uint64_t *size, GError **error)
{
    g_autoptr(GArray) ranges = extents_differing(file, base, error);
    if (!ranges)
        return false;
    *size = 0;
    for (unsigned i = 0; i < ranges->len; i++)
        *size += g_array_index(ranges, Range, i).size;
    return true;
}
