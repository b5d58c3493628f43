#include "wire/message.h"

#define VARINT_MAX_SIZE 10

const char *text_list_next(TextList list, const char *previous)
{
    if (list.size == 0)
        return NULL;
    const char *next = previous ? previous + strlen(previous) + 1 : list.data;
    return next < list.data + list.size ? next : NULL;
}

size_t text_list_count(TextList list)
{
    size_t count = 0;
    TEXT_LIST_FOREACH (item, list)
        count++;
    return count;
}

void text_list_add(Buffer *buffer, const char *text)
{
    buffer_append(buffer, BYTES(text, strlen(text) + 1));
}

TextList text_list_of(const Buffer *buffer)
{
    Bytes bytes = buffer_bytes(buffer);
    return (TextList){(const char *)bytes.data, bytes.size};
}

static void put_varint(Buffer *buffer, uint64_t number)
{
    uint8_t *out = buffer_reserve(buffer, VARINT_MAX_SIZE);
    size_t size = 0;
    for (; number >= 0x80; number >>= 7)
        out[size++] = (uint8_t)(number | 0x80);
    out[size++] = (uint8_t)number;
    buffer_commit(buffer, size);
}

static bool take_varint(Bytes *rest, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < rest->size && i < VARINT_MAX_SIZE; i++) {
        uint64_t byte = rest->data[i];
        if (i == VARINT_MAX_SIZE - 1 && byte > 1)
            return false;
        *number |= (byte & 0x7f) << (7 * i);
        if (byte < 0x80) {
            *rest = BYTES(rest->data + i + 1, rest->size - i - 1);
            return true;
        }
    }
    return false;
}

static Bytes text_with_nul(const char *text)
{
    return text && *text ? BYTES(text, strlen(text) + 1) : NO_BYTES;
}

uint64_t field_read(const Field *field, const void *message, Bytes *bytes)
{
    const void *member = (const char *)message + field->offset;
    *bytes = NO_BYTES;
    switch (field->kind) {
    case FIELD_BOOL:
        return *(const bool *)member;
    case FIELD_U32:
        return *(const uint32_t *)member;
    case FIELD_U64:
    case FIELD_I64:
        return *(const uint64_t *)member;
    case FIELD_TEXT:
        *bytes = text_with_nul(*(const char *const *)member);
        break;
    case FIELD_CHARS:
        *bytes = text_with_nul(member);
        break;
    case FIELD_BYTES:
        *bytes = *(const Bytes *)member;
        break;
    case FIELD_TEXT_LIST:
        *bytes = BYTES(((const TextList *)member)->data, ((const TextList *)member)->size);
        break;
    }
    return bytes->size;
}

Bytes message_encode(const Schema *schema, const void *message, Buffer *buffer)
{
    Bytes bytes;
    size_t count = schema->field_count;
    while (count > 0 && field_read(&schema->fields[count - 1], message, &bytes) == 0)
        count--;
    for (size_t i = 0; i < count; i++) {
        put_varint(buffer, field_read(&schema->fields[i], message, &bytes));
        buffer_append(buffer, bytes);
    }
    return buffer_bytes(buffer);
}

static bool is_text(Bytes bytes)
{
    return bytes.size == 0 || memchr(bytes.data, 0, bytes.size) == bytes.data + bytes.size - 1;
}

bool field_write(const Field *field, void *message, uint64_t number, Bytes bytes)
{
    void *member = (char *)message + field->offset;
    switch (field->kind) {
    case FIELD_BOOL:
        *(bool *)member = number != 0;
        return number <= 1;
    case FIELD_U32:
        *(uint32_t *)member = (uint32_t)number;
        return number <= UINT32_MAX;
    case FIELD_U64:
    case FIELD_I64:
        *(uint64_t *)member = number;
        return true;
    case FIELD_TEXT:
        *(const char **)member = (const char *)bytes.data;
        return is_text(bytes);
    case FIELD_CHARS:
        if (!is_text(bytes) || bytes.size > field->size)
            return false;
        memcpy(member, bytes.data, bytes.size);
        return true;
    case FIELD_BYTES:
        *(Bytes *)member = bytes;
        return true;
    case FIELD_TEXT_LIST:
        *(TextList *)member = (TextList){(const char *)bytes.data, bytes.size};
        return bytes.size == 0 || bytes.data[bytes.size - 1] == '\0';
    }
    return false;
}

bool message_decode(const Schema *schema, Bytes bytes, void *message)
{
    memset(message, 0, schema->struct_size);
    for (size_t i = 0; i < schema->field_count; i++) {
        const Field *field = &schema->fields[i];
        uint64_t number = 0;
        Bytes content = NO_BYTES;
        if (bytes.size > 0 && !take_varint(&bytes, &number))
            return false;
        if (field->kind >= FIELD_TEXT && number > 0) {
            if (number > bytes.size)
                return false;
            content = BYTES(bytes.data, number);
            bytes = BYTES(bytes.data + number, bytes.size - number);
        }
        if (!field_write(field, message, number, content))
            return false;
    }
    return bytes.size == 0;
}

Bytes message_list_add(const Schema *schema, const void *message, Buffer *list)
{
    auto_buffer Buffer buffer = {0};
    Bytes item = message_encode(schema, message, &buffer);
    put_varint(list, item.size);
    buffer_append(list, item);
    return buffer_bytes(list);
}

bool message_list_next(const Schema *schema, Bytes *rest, void *message)
{
    Bytes after = *rest;
    uint64_t size;
    if (!take_varint(&after, &size) || size > after.size ||
        !message_decode(schema, BYTES(after.data, size), message))
        return false;
    *rest = BYTES(after.data + size, after.size - size);
    return true;
}
