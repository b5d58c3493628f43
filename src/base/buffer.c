#include "base/buffer.h"

#include <assert.h>
#include <stdlib.h>

#define SMALLEST_CAPACITY 256

uint8_t *buffer_reserve(Buffer *buffer, size_t size)
{
    if (buffer->memory && buffer->capacity - buffer->end >= size)
        return buffer->memory + buffer->end;

    /* Moving no more than was consumed keeps the cost of a byte constant. */
    size_t used = buffer_size(buffer);
    if (buffer->memory && buffer->start >= used) {
        memcpy(buffer->memory, buffer->memory + buffer->start, used);
        buffer->start = 0;
        buffer->end = used;
    }

    size_t capacity = buffer->capacity ? buffer->capacity : SMALLEST_CAPACITY;
    assert(size < SIZE_MAX / 4);
    while (capacity - buffer->end < size)
        capacity *= 2;
    if (!buffer->memory || capacity != buffer->capacity) {
        uint8_t *memory = realloc(buffer->memory, capacity);
        if (!memory)
            abort();
        buffer->memory = memory;
        buffer->capacity = capacity;
    }
    return buffer->memory + buffer->end;
}

void buffer_commit(Buffer *buffer, size_t size)
{
    assert(size <= buffer->capacity - buffer->end);
    buffer->end += size;
}

void buffer_append(Buffer *buffer, Bytes bytes)
{
    if (bytes.size == 0)
        return;
    memcpy(buffer_reserve(buffer, bytes.size), bytes.data, bytes.size);
    buffer->end += bytes.size;
}

void buffer_consume(Buffer *buffer, size_t size)
{
    assert(size <= buffer_size(buffer));
    buffer->start += size;
    if (buffer->start == buffer->end)
        buffer->start = buffer->end = 0;
}

void buffer_clear(Buffer *buffer)
{
    free(buffer->memory);
    *buffer = (Buffer){0};
}
