/* Borrowed bytes, and a growing queue of owned ones. Needs only libc. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

#define BYTES(pointer, count) ((Bytes){(const uint8_t *)(pointer), (count)})
#define NO_BYTES BYTES("", 0)

static inline Bytes bytes_of_text(const char *text)
{
    return BYTES(text, strlen(text));
}

/* All but the first `count`, of which there must be so many. */
static inline Bytes bytes_after(Bytes bytes, size_t count)
{
    return BYTES(bytes.data + count, bytes.size - count);
}

/* Bytes are added at the end and taken from the start. A zeroed Buffer is empty and ready. */
typedef struct {
    uint8_t *memory;
    size_t start, end, capacity;
} Buffer;

static inline size_t buffer_size(const Buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Valid until the buffer next grows or is cleared. */
static inline Bytes buffer_bytes(const Buffer *buffer)
{
    return buffer->memory ? BYTES(buffer->memory + buffer->start, buffer_size(buffer)) : NO_BYTES;
}

/* Returns room for `size` more bytes; buffer_commit() adds those that were filled. */
uint8_t *buffer_reserve(Buffer *buffer, size_t size);
void buffer_commit(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, Bytes bytes);
void buffer_consume(Buffer *buffer, size_t size);
/* Drops the contents and frees the memory. */
void buffer_clear(Buffer *buffer);

#define auto_buffer __attribute__((cleanup(buffer_clear)))
