/* Bytes that are too many to hold, for code on a worker. */
#pragma once

#include "control/blob.h"

typedef struct {
    /*
     * Lends some of the bytes from `offset` on, until the next call. None means the end. A call
     * nearly always goes on where the last one ended.
     */
    bool (*read)(void *data, uint64_t offset, Bytes *bytes, GError **error);
    void *data;
} Source;

/* None if `offset` is past the end. */
static inline Bytes bytes_from(Bytes bytes, uint64_t offset)
{
    return offset < bytes.size ? BYTES(bytes.data + offset, bytes.size - offset) : NO_BYTES;
}

/* Appends all of it. More than `limit` bytes are an error. */
bool source_read_all(Source source, size_t limit, Buffer *contents, GError **error);

/* Start it as {blob, size}. */
typedef struct {
    Blob blob;
    uint64_t size;
    uint64_t piece; /* that `contents` holds, unless it is empty */
    Buffer contents;
} BlobSource;

Source source_of_blob(BlobSource *blob);
void blob_source_clear(BlobSource *blob);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BlobSource, blob_source_clear)

/* These two borrow their argument. */
Source source_of_bytes(Bytes *bytes);

typedef struct {
    Source whole;
    uint64_t start, size;
} Slice;

Source source_of_slice(Slice *slice);
