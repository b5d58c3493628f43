/*
 * A file of changed pages: the pages, then an index of where each belongs and its hash. It is
 * written in one sweep past the page cache, which makes it durable many times sooner than the same
 * pages scattered over a copy of the memory.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

#define PAGE (4 * KIB)

typedef struct {
    uint64_t number, hash;
} PageEntry;

/* Never 0. */
uint64_t page_hash(const uint8_t *page);

/* Pages on their way to or from a file. */
#define BATCH_PAGES 8192

typedef struct {
    uint8_t pages[BATCH_PAGES * PAGE];
    PageEntry entries[BATCH_PAGES];
    size_t count;
} Batch;

/* A few are kept for reuse, since fresh memory costs more than filling it. */
Batch *batch_take(void);
void batch_return(Batch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Batch, batch_return)

typedef struct Changes Changes;

Changes *changes_create(const char *path, GError **error);
/* From any thread. Empties the batch. A page may come again; the last one counts. */
bool changes_append(Changes *changes, Batch *batch, GError **error);
/* Writes the index, and makes the file durable. */
bool changes_finish(Changes *changes, GError **error);

Changes *changes_open(const char *path, GError **error);
void changes_free(Changes *changes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Changes, changes_free)

/* An array of PageEntry. */
const GArray *changes_index(const Changes *changes);

typedef struct {
    int fd;
    uint64_t offset; /* of the first page */
    uint64_t page_count;
    /* For each page, the hash of what has been written there, or 0. */
    uint64_t *hashes;
} PageTarget;

/* Verifies and writes the pages that the target does not have yet; so apply the newest first. */
bool changes_apply(const Changes *changes, const PageTarget *target, GError **error);
