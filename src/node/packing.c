#include "node/packing.h"

#include "base/error.h"

#define COMPRESSION_LEVEL 1

bool packing_pack(Bytes contents, Buffer *packed, GError **error)
{
    size_t capacity = ZSTD_compressBound(contents.size);
    size_t size = ZSTD_compress(buffer_reserve(packed, capacity), capacity, contents.data,
                                contents.size, COMPRESSION_LEVEL);
    if (ZSTD_isError(size))
        return fail(error, STATUS_INTERNAL, "cannot compress: %s", ZSTD_getErrorName(size));
    buffer_commit(packed, size);
    return true;
}

bool packing_unpack(Bytes packed, size_t limit, Buffer *contents)
{
    unsigned long long size = ZSTD_getFrameContentSize(packed.data, packed.size);
    if (size > limit ||
        ZSTD_decompress(buffer_reserve(contents, size), size, packed.data, packed.size) != size)
        return false;
    buffer_commit(contents, size);
    return true;
}
