#include "node/chunk.h"

#include "base/error.h"
#include "base/workers.h"
#include "node/archive_layout.h"
#include "node/objects.h"
#include "node/packing.h"

#define NAME_LENGTH (2 * (size_t)DIGEST_SIZE)

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN && sizeof(Chunk) == DIGEST_SIZE + 8);

static const SealedFormat format = {{'S', 'P', 'C', 'H'}, 1, PACKED_MAX_SIZE(CHUNK_MAX_SIZE)};
static const char hex_digits[] = "0123456789abcdef";

/* The keys of chunks that failed to load. They are never removed for it: the fault may pass. */
static GHashTable *suspects;
static GMutex suspects_mutex;

static void set_suspect(const char *key, bool suspect)
{
    LOCK_MUTEX(&suspects_mutex);
    if (!suspects)
        suspects = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (suspect)
        g_hash_table_add(suspects, g_strdup(key));
    else
        g_hash_table_remove(suspects, key);
}

static bool is_suspect(const char *key)
{
    LOCK_MUTEX(&suspects_mutex);
    return suspects && g_hash_table_contains(suspects, key);
}

char *chunk_key(const char *tenant, const Chunk *chunk)
{
    char name[NAME_LENGTH + 1] = {0};
    for (size_t i = 0; i < DIGEST_SIZE; i++) {
        name[2 * i] = hex_digits[chunk->id[i] >> 4];
        name[2 * i + 1] = hex_digits[chunk->id[i] & 15];
    }
    return g_strdup_printf(CHUNK_KEY, tenant, name);
}

bool chunk_parse_name(const char *name, Chunk *chunk)
{
    if (strspn(name, hex_digits) != NAME_LENGTH || name[NAME_LENGTH] != '\0')
        return false;
    for (size_t i = 0; i < DIGEST_SIZE; i++)
        chunk->id[i] = (uint8_t)(g_ascii_xdigit_value(name[2 * i]) * 16 +
                                 g_ascii_xdigit_value(name[2 * i + 1]));
    return true;
}

static bool upload(const Keyring *keyring, const char *key, Bytes contents, Buffer *object,
                   GError **error)
{
    auto_buffer Buffer packed = {0};
    return packing_pack(contents, &packed, error) &&
           sealed_make(&format, &keyring->sealing, key, buffer_bytes(&packed), object, error) &&
           objects_put(key, buffer_bytes(object), OBJECT_BATCHED, error);
}

bool chunk_store(const Keyring *keyring, Pins *pins, Bytes contents, Chunk *chunk, GError **error)
{
    if (contents.size > CHUNK_MAX_SIZE)
        return fail(error, STATUS_TOO_LARGE, "a chunk cannot hold %zu bytes", contents.size);
    if (!keyring_digest(keyring, contents, chunk->id, error))
        return false;
    g_autofree char *key = chunk_key(keyring->tenant, chunk);
    pins_add(pins, key);

    /* The caller may drop the only other copy, so one that exists is read before it is trusted. */
    auto_buffer Buffer object = {0};
    if (!sealed_get(&format, &keyring->sealing, key, &object, &(Bytes){0}, NULL)) {
        buffer_clear(&object);
        if (!upload(keyring, key, contents, &object, error))
            return false;
    }
    set_suspect(key, false);
    chunk->stored_size = (uint32_t)buffer_size(&object);
    return true;
}

bool chunks_settle(const char *tenant, GError **error)
{
    g_autofree char *prefix = g_strdup_printf(CHUNKS_PREFIX, tenant);
    return objects_settle(prefix, error);
}

bool chunk_load(const Keyring *keyring, const Chunk *chunk, Buffer *contents, GError **error)
{
    g_autofree char *key = chunk_key(keyring->tenant, chunk);
    auto_buffer Buffer object = {0};
    g_autoptr(GError) failure = NULL;
    Bytes packed;
    if (sealed_get(&format, &keyring->sealing, key, &object, &packed, &failure))
        return packing_unpack(packed, CHUNK_MAX_SIZE, contents) || sealed_fail_damaged(error, key);

    set_suspect(key, true);
    if (error_status(failure) == STATUS_NOT_FOUND)
        return fail(error, STATUS_INTERNAL, "the stored object %s is missing", key);
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

bool chunk_seems_sound(const char *tenant, const Chunk *chunk)
{
    g_autofree char *key = chunk_key(tenant, chunk);
    uint64_t size;
    return !is_suspect(key) && objects_size(key, &size, NULL) && size == chunk->stored_size;
}
