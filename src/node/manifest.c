#include "node/manifest.h"

#include "node/archive_layout.h"
#include "node/objects.h"

typedef struct {
    bool present;
    uint64_t size, base_size;
    Bytes chunks;
} StoredDelta;

typedef struct {
    char template[NAME_SIZE];
    Bytes template_build, info, devices;
    StoredDelta memory, disk;
} Stored;

DEFINE_SCHEMA(stored_manifest_schema, Stored, FIELD(Stored, template),
              FIELD(Stored, template_build), FIELD(Stored, info), FIELD(Stored, devices),
              FIELD(Stored, memory.present), FIELD(Stored, memory.size),
              FIELD(Stored, memory.base_size), FIELD(Stored, memory.chunks),
              FIELD(Stored, disk.present), FIELD(Stored, disk.size), FIELD(Stored, disk.base_size),
              FIELD(Stored, disk.chunks));

static const SealedFormat format = {{'S', 'P', 'M', 'F'}, 1, 64 * MIB};

void manifest_clear(Manifest *manifest)
{
    g_clear_pointer(&manifest->info, g_bytes_unref);
    g_clear_pointer(&manifest->memory.chunks, g_array_unref);
    g_clear_pointer(&manifest->disk.chunks, g_array_unref);
}

char *manifest_key(ArchiveName name)
{
    return g_strdup_printf(MANIFEST_KEY, name.tenant, name.sandbox, name.snapshot);
}

static StoredDelta encode_delta(const Delta *delta)
{
    const GArray *chunks = delta->chunks;
    return (StoredDelta){chunks != NULL, delta->size, delta->base_size,
                         chunks ? BYTES(chunks->data, chunks->len * sizeof(Chunk)) : NO_BYTES};
}

static bool decode_delta(const StoredDelta *stored, Delta *delta)
{
    *delta = (Delta){stored->size, stored->base_size};
    if (stored->present)
        delta->chunks =
            g_array_append_vals(g_array_new(false, false, sizeof(Chunk)), stored->chunks.data,
                                stored->chunks.size / sizeof(Chunk));
    return stored->chunks.size % sizeof(Chunk) == 0;
}

bool manifest_save(const Keyring *keyring, const char *key, const Manifest *manifest,
                   GError **error)
{
    Stored stored = {.template_build = BYTES(manifest->template_build, DIGEST_SIZE),
                     .devices = BYTES(&manifest->devices, sizeof(Chunk)),
                     .memory = encode_delta(&manifest->memory),
                     .disk = encode_delta(&manifest->disk)};
    memcpy(stored.template, manifest->template, NAME_SIZE);
    stored.info.data = g_bytes_get_data(manifest->info, &stored.info.size);

    auto_buffer Buffer message = {0}, object = {0};
    Bytes contents = message_encode(&stored_manifest_schema, &stored, &message);
    return sealed_make(&format, &keyring->sealing, key, contents, &object, error) &&
           objects_put(key, buffer_bytes(&object), OBJECT_DURABLE, error);
}

bool manifest_load(const Keyring *keyring, const char *key, Manifest *manifest, GError **error)
{
    auto_buffer Buffer object = {0};
    Bytes contents;
    if (!sealed_get(&format, &keyring->sealing, key, &object, &contents, error))
        return false;
    Stored stored;
    if (!message_decode(&stored_manifest_schema, contents, &stored) ||
        stored.template_build.size != DIGEST_SIZE || stored.devices.size != sizeof(Chunk) ||
        !stored.disk.present || !decode_delta(&stored.memory, &manifest->memory) ||
        !decode_delta(&stored.disk, &manifest->disk))
        return sealed_fail_damaged(error, key);
    memcpy(manifest->template, stored.template, NAME_SIZE);
    memcpy(manifest->template_build, stored.template_build.data, DIGEST_SIZE);
    memcpy(&manifest->devices, stored.devices.data, sizeof(Chunk));
    manifest->info = g_bytes_new(stored.info.data, stored.info.size);
    return true;
}

GArray *manifest_chunks(const Manifest *manifest)
{
    GArray *chunks = g_array_new(false, false, sizeof(Chunk));
    g_array_append_vals(chunks, manifest->disk.chunks->data, manifest->disk.chunks->len);
    if (manifest->memory.chunks)
        g_array_append_vals(chunks, manifest->memory.chunks->data, manifest->memory.chunks->len);
    if (manifest->devices.stored_size > 0)
        g_array_append_val(chunks, manifest->devices);
    return chunks;
}
