/* Bounds-checked reading of big-endian protocols. Past the end all is empty, and `failed` is set.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

typedef struct {
    Bytes rest;
    bool failed;
} Reader;

static inline Bytes reader_take(Reader *reader, size_t size)
{
    if (size > reader->rest.size)
        *reader = (Reader){NO_BYTES, true};
    if (reader->failed)
        return NO_BYTES;
    Bytes taken = BYTES(reader->rest.data, size);
    reader->rest = BYTES(taken.data + size, reader->rest.size - size);
    return taken;
}

static inline size_t reader_number(Reader *reader, size_t width)
{
    Bytes bytes = reader_take(reader, width);
    size_t number = 0;
    for (size_t i = 0; i < bytes.size; i++)
        number = number << 8 | bytes.data[i];
    return number;
}

/* What follows a length of `width` bytes. */
static inline Reader reader_part(Reader *reader, size_t width)
{
    Bytes part = reader_take(reader, reader_number(reader, width));
    return (Reader){part, reader->failed};
}
