#include "control/image/source.h"

#include "base/error.h"

bool source_read_all(Source source, size_t limit, Buffer *contents, GError **error)
{
    Bytes bytes;
    for (uint64_t offset = 0; source.read(source.data, offset, &bytes, error);
         offset += bytes.size) {
        if (bytes.size == 0)
            return true;
        if (offset + bytes.size > limit)
            return fail(error, STATUS_TOO_LARGE, "it is larger than %zu KiB", limit / KIB);
        buffer_append(contents, bytes);
    }
    return false;
}

static bool read_blob(void *data, uint64_t offset, Bytes *bytes, GError **error)
{
    BlobSource *blob = data;
    uint64_t piece = offset / BLOB_PIECE_SIZE;
    *bytes = NO_BYTES;
    if (offset >= blob->size)
        return true;
    if (piece != blob->piece || buffer_size(&blob->contents) == 0) {
        buffer_consume(&blob->contents, buffer_size(&blob->contents));
        blob->piece = piece;
        if (!blob_get(blob->blob, piece, &blob->contents, error))
            return false;
    }
    *bytes = bytes_from(buffer_bytes(&blob->contents), offset % BLOB_PIECE_SIZE);
    return true;
}

Source source_of_blob(BlobSource *blob)
{
    return (Source){read_blob, blob};
}

void blob_source_clear(BlobSource *blob)
{
    buffer_clear(&blob->contents);
}

static bool read_bytes(void *data, uint64_t offset, Bytes *bytes, GError **error)
{
    *bytes = bytes_from(*(Bytes *)data, offset);
    return true;
}

Source source_of_bytes(Bytes *bytes)
{
    return (Source){read_bytes, bytes};
}

static bool read_slice(void *data, uint64_t offset, Bytes *bytes, GError **error)
{
    const Slice *slice = data;
    *bytes = NO_BYTES;
    if (offset >= slice->size)
        return true;
    if (!slice->whole.read(slice->whole.data, slice->start + offset, bytes, error))
        return false;
    bytes->size = MIN(bytes->size, slice->size - offset);
    return bytes->size > 0 || fail(error, STATUS_INVALID, "the archive is cut short");
}

Source source_of_slice(Slice *slice)
{
    return (Source){read_slice, slice};
}
