#include "node/pins.h"

#include "base/workers.h"
#include "node/objects.h"

typedef struct {
    unsigned holders;
    bool spared;
    char key[];
} Pin;

struct Pins {
    GPtrArray *held;
};

static GMutex mutex;
static GCond removal_ended;
static GHashTable *table; /* of Pin, by key */
static bool collecting;
static const char *being_removed;
static void (*on_released)(void);

static GHashTable *pinned(void)
{
    if (!table)
        table = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    return table;
}

Pins *pins_new(void)
{
    Pins *pins = g_new(Pins, 1);
    pins->held = g_ptr_array_new();
    return pins;
}

void pins_add(Pins *pins, const char *key)
{
    LOCK_MUTEX(&mutex);
    while (g_strcmp0(being_removed, key) == 0)
        g_cond_wait(&removal_ended, &mutex);
    Pin *pin = g_hash_table_lookup(pinned(), key);
    if (!pin) {
        size_t size = strlen(key) + 1;
        pin = g_malloc0(sizeof *pin + size);
        memcpy(pin->key, key, size);
        g_hash_table_insert(pinned(), pin->key, pin);
    }
    pin->holders++;
    g_ptr_array_add(pins->held, pin);
}

static gboolean expire(void *key, void *value, void *unused)
{
    const Pin *pin = value;
    if (pin->holders > 0 || collecting)
        return false;
    if (pin->spared)
        on_released();
    return true;
}

void pins_free(Pins *pins)
{
    LOCK_MUTEX(&mutex);
    for (unsigned i = 0; i < pins->held->len; i++) {
        Pin *pin = pins->held->pdata[i];
        pin->holders--;
        if (expire(pin->key, pin, NULL))
            g_hash_table_remove(pinned(), pin->key);
    }
    g_ptr_array_unref(pins->held);
    g_free(pins);
}

void pins_begin_collection(void (*released)(void))
{
    LOCK_MUTEX(&mutex);
    collecting = true;
    on_released = released;
}

static bool begin_removal(const char *key)
{
    LOCK_MUTEX(&mutex);
    Pin *pin = g_hash_table_lookup(pinned(), key);
    if (pin)
        pin->spared = true;
    else
        being_removed = key;
    return !pin;
}

bool pins_remove_unless_pinned(const char *key, GError **error)
{
    if (!begin_removal(key))
        return true;
    bool removed = objects_remove(key, OBJECT_BATCHED, error);
    LOCK_MUTEX(&mutex);
    being_removed = NULL;
    g_cond_broadcast(&removal_ended);
    return removed;
}

void pins_end_collection(void)
{
    LOCK_MUTEX(&mutex);
    collecting = false;
    g_hash_table_foreach_remove(pinned(), expire, NULL);
}
