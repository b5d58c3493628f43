/* Open addressing with linear probing, at most half full. */
#include "guest/table.h"

#include "guest/resource.h"

#define SMALLEST_CAPACITY 16

typedef struct TableSlot {
    uint64_t key;
    void *value;
} Slot;

static size_t home_of(const Table *table, uint64_t key)
{
    return (size_t)((key ^ key >> 32) * 0x9e3779b97f4a7c15 >> 32) & (table->capacity - 1);
}

/* The key's slot, or the empty one where it belongs. */
static Slot *find(const Table *table, uint64_t key)
{
    size_t i = home_of(table, key);
    while (table->slots[i].value && table->slots[i].key != key)
        i = (i + 1) & (table->capacity - 1);
    return &table->slots[i];
}

static void grow(Table *table)
{
    Table old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : SMALLEST_CAPACITY;
    table->slots = allocated(calloc(table->capacity, sizeof(Slot)));
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value)
            *find(table, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

void *table_get(const Table *table, uint64_t key)
{
    return table->count ? find(table, key)->value : NULL;
}

void table_set(Table *table, uint64_t key, void *value)
{
    if (2 * table->count >= table->capacity)
        grow(table);
    Slot *slot = find(table, key);
    table->count += !slot->value;
    *slot = (Slot){key, value};
}

void table_remove(Table *table, uint64_t key, const void *value)
{
    if (table_get(table, key) != value)
        return;

    /* Later slots move up, so that no search stops early at the gap. */
    size_t mask = table->capacity - 1;
    size_t gap = (size_t)(find(table, key) - table->slots);
    for (size_t i = (gap + 1) & mask; table->slots[i].value; i = (i + 1) & mask) {
        if (((i - home_of(table, table->slots[i].key)) & mask) >= ((i - gap) & mask)) {
            table->slots[gap] = table->slots[i];
            gap = i;
        }
    }
    table->slots[gap].value = NULL;
    table->count--;
}

void table_clear(Table *table)
{
    free(table->slots);
    *table = (Table){0};
}

/* FNV-1a. */
uint64_t table_key_of(Bytes bytes)
{
    uint64_t key = 0xcbf29ce484222325;
    for (size_t i = 0; i < bytes.size; i++)
        key = (key ^ bytes.data[i]) * 0x100000001b3;
    return key;
}
