/* A hash table from numbers to pointers. A zeroed Table is empty and ready. */
#pragma once

#include "base/buffer.h"

typedef struct {
    struct TableSlot *slots;
    size_t capacity, count;
} Table;

/* NULL if there is none. */
void *table_get(const Table *table, uint64_t key);
/* Replaces what the key had. `value` is not NULL. */
void table_set(Table *table, uint64_t key, void *value);
/* Removes the key, unless it has passed to another value since. */
void table_remove(Table *table, uint64_t key, const void *value);
void table_clear(Table *table);

uint64_t table_key_of(Bytes bytes);
