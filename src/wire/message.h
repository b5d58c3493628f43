/*
 * Typed structs to bytes and back, by a table of their fields. Every message from another process,
 * and so every byte from a guest, is read here. Needs only libc.
 *
 * Fields are written in order: numbers as varints, and the rest as a length and bytes. A struct
 * grows only at its end. Empty fields at the end are left out and read back as empty, while
 * leftover bytes are an error; so an old reader accepts a new message exactly when it uses no new
 * field.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Strings, each with its NUL, one after another. A map alternates keys and values. */
typedef struct {
    const char *data;
    size_t size;
} TextList;

#define TEXT_LIST_FOREACH(item, list)                             \
    for (const char *(item) = text_list_next(list, NULL); (item); \
         (item) = text_list_next(list, item))

/* The item after `previous`, or the first for NULL. Returns NULL at the end. */
const char *text_list_next(TextList list, const char *previous);
size_t text_list_count(TextList list);
/* Builds a list in `buffer`, which text_list_of() then borrows. */
void text_list_add(Buffer *buffer, const char *text);
TextList text_list_of(const Buffer *buffer);

typedef enum {
    FIELD_BOOL,
    FIELD_U32,
    FIELD_U64,
    FIELD_I64,
    FIELD_TEXT,  /* const char *: NULL is written as "", and never read */
    FIELD_CHARS, /* char[N] */
    FIELD_BYTES,
    FIELD_TEXT_LIST,
} FieldKind;

typedef struct {
    FieldKind kind;
    size_t offset, size;
} Field;

typedef struct {
    const Field *fields;
    size_t field_count, struct_size;
} Schema;

/* clang-format off */
#define FIELD(type, member)                                                                       \
    {_Generic(((type *)0)->member,                                                                \
              bool: FIELD_BOOL, uint32_t: FIELD_U32, uint64_t: FIELD_U64, int64_t: FIELD_I64,     \
              const char *: FIELD_TEXT, char *: FIELD_CHARS, Bytes: FIELD_BYTES,                  \
              TextList: FIELD_TEXT_LIST),                                                         \
     offsetof(type, member), sizeof(((type *)0)->member)}

#define DEFINE_SCHEMA(name, type, ...)                                                            \
    static const Field name##_fields[] = {__VA_ARGS__};                                           \
    const Schema name = {name##_fields, sizeof name##_fields / sizeof(Field), sizeof(type)}
/* clang-format on */

/* A field is a number, and for the kinds from FIELD_TEXT on, that many bytes. Text has its NUL. */
uint64_t field_read(const Field *field, const void *message, Bytes *bytes);
/* Returns whether the value is one that the field can hold. */
bool field_write(const Field *field, void *message, uint64_t number, Bytes bytes);

/* Appends the message to `buffer`, and returns all that the buffer then holds. */
Bytes message_encode(const Schema *schema, const void *message, Buffer *buffer);
/* The result's pointers borrow from `bytes`. */
__attribute__((warn_unused_result)) bool message_decode(const Schema *schema, Bytes bytes,
                                                        void *message);

/* A list of messages, each after its length, fits a Bytes field. Returns all that `list` holds. */
Bytes message_list_add(const Schema *schema, const void *message, Buffer *list);
/* Takes the first off `rest`. False at the end, or at a fault, which leaves `rest` not empty. */
bool message_list_next(const Schema *schema, Bytes *rest, void *message);
