/*
 * A put pins and stores the template, then the chunks, and last the manifest. A manifest is read,
 * replaced or removed only under the lock of its key. So a reader pins its chunks while it still
 * exists, and sees no manifest before it is durable.
 */
#include "node/archive.h"

#include "base/error.h"
#include "base/log.h"
#include "base/workers.h"
#include "node/archive_collector.h"
#include "node/archive_layout.h"
#include "node/manifest.h"
#include "node/objects.h"
#include "wire/node.h"

/* In place of a sandbox's ID. */
#define VERSIONS "templates"

struct Archived {
    char *key;
    Keyring keyring;
    Manifest manifest;
    Pins *pins;
};

static const ArchiveParts no_template = {.memory = -1, .disk = -1};

bool archive_start(const char *objects_dir, const char *key_file, GError **error)
{
    if (!keyring_load_local_key(key_file, error) || !objects_open(objects_dir, error))
        return false;
    collector_start();
    return true;
}

ArchiveName archive_name_template(const char *tenant, const char *id)
{
    if (template_kind(id) != TEMPLATE_VERSION)
        return ARCHIVE_TEMPLATE(id);
    return (ArchiveName){g_str_has_prefix(id, SHARED_VERSION_PREFIX) ? SHARED_TENANT : tenant,
                         VERSIONS, id};
}

static bool is_template(ArchiveName name)
{
    return g_str_equal(name.tenant, TEMPLATES_OWNER) && g_str_equal(name.sandbox, TEMPLATES_OWNER);
}

static bool check_part(const char *part, GError **error)
{
    return name_is_valid(part) ||
           fail(error, STATUS_INVALID, "\"%.*s\" cannot name a stored object", NAME_SIZE, part);
}

static bool check_owner(ArchiveName name, GError **error)
{
    return is_template(name) || (check_part(name.tenant, error) && check_part(name.sandbox, error));
}

static Archived *archived_new(ArchiveName name, GError **error)
{
    if (!check_owner(name, error) || !check_part(name.snapshot, error))
        return NULL;
    Archived *archived = g_new0(Archived, 1);
    archived->key = manifest_key(name);
    archived->pins = pins_new();
    pins_add(archived->pins, archived->key);
    return archived;
}

void archived_close(Archived *archived)
{
    pins_free(archived->pins);
    manifest_clear(&archived->manifest);
    keyring_clear(&archived->keyring);
    g_free(archived->key);
    g_free(archived);
}

static void pin_template(Pins *pins, ArchiveName name)
{
    g_autofree char *key = manifest_key(name);
    pins_add(pins, key);
}

/* Under the lock: reads the stored manifest, and pins all that it needs. */
static bool load_and_pin(Archived *archived, Manifest *manifest, GError **error)
{
    if (!manifest_load(&archived->keyring, archived->key, manifest, error))
        return false;
    if (*manifest->template)
        pin_template(archived->pins,
                     archive_name_template(archived->keyring.tenant, manifest->template));
    g_autoptr(GArray) chunks = manifest_chunks(manifest);
    for (unsigned i = 0; i < chunks->len; i++) {
        g_autofree char *key =
            chunk_key(archived->keyring.tenant, &g_array_index(chunks, Chunk, i));
        pins_add(archived->pins, key);
    }
    return true;
}

Archived *archive_open(ArchiveName name, GError **error)
{
    g_autoptr(Archived) archived = archived_new(name, error);
    if (!archived || !keyring_open(name.tenant, &archived->keyring, error))
        return NULL;
    LOCK_NAME(archived->key);
    return load_and_pin(archived, &archived->manifest, error) ? g_steal_pointer(&archived) : NULL;
}

Bytes archived_info(const Archived *archived)
{
    size_t size;
    const void *data = g_bytes_get_data(archived->manifest.info, &size);
    return size > 0 ? BYTES(data, size) : NO_BYTES;
}

const char *archived_template(const Archived *archived)
{
    return *archived->manifest.template ? archived->manifest.template : NULL;
}

/* No two boots leave the same devices. The digest is that of their chunk, or zeroes for none. */
static bool identify_build(const Keyring *keyring, const ArchiveParts *template,
                           uint8_t build[DIGEST_SIZE], GError **error)
{
    memset(build, 0, DIGEST_SIZE);
    return template->devices.size == 0 || keyring_digest(keyring, template->devices, build, error);
}

/* The difference from one build would silently corrupt another. */
static bool check_build(const Keyring *keyring, const ArchiveParts *template,
                        const uint8_t expected[DIGEST_SIZE], GError **error)
{
    uint8_t build[DIGEST_SIZE];
    return identify_build(keyring, template, build, error) &&
           (memcmp(build, expected, DIGEST_SIZE) == 0 ||
            fail(error, STATUS_CONFLICT, "the template is another build than the stored one"));
}

bool archived_fetch(const Archived *archived, const ArchiveParts *template, int memory, int disk,
                    Buffer *devices, GError **error)
{
    const Keyring *keyring = &archived->keyring;
    const Manifest *manifest = &archived->manifest;
    const ArchiveParts *base = template ? template : &no_template;
    if (memory >= 0 && !manifest->memory.chunks)
        return fail(error, STATUS_INVALID, "%s has no memory", archived->key);
    return ((!template || !*manifest->template ||
             check_build(keyring, template, manifest->template_build, error)) &&
            (manifest->devices.stored_size == 0 ||
             chunk_load(keyring, &manifest->devices, devices, error)) &&
            (memory < 0 || delta_fetch(keyring, &manifest->memory, base->memory, memory, error)) &&
            delta_fetch(keyring, &manifest->disk, base->disk, disk, error)) ||
           fail_context(error, "cannot fetch the snapshot");
}

/* The earlier version stays pinned until this one is durable, as a crash could bring it back. */
static bool commit(Archived *archived, GError **error)
{
    LOCK_NAME(archived->key);
    g_auto(Manifest) earlier = {0};
    g_autoptr(GError) absence = NULL;
    load_and_pin(archived, &earlier, &absence);
    if (!manifest_save(&archived->keyring, archived->key, &archived->manifest, error))
        return false;
    if (error_status(absence) != STATUS_NOT_FOUND)
        collector_wake();
    return true;
}

static bool store(Archived *archived, const char *tenant, const ArchiveParts *parts,
                  const ArchiveParts *base, GError **error)
{
    Keyring *keyring = &archived->keyring;
    Manifest *manifest = &archived->manifest;
    Pins *pins = archived->pins;
    manifest->info = g_bytes_new(parts->info.data, parts->info.size);
    return keyring_ensure(tenant, keyring, error) &&
           identify_build(keyring, base, manifest->template_build, error) &&
           (parts->devices.size == 0 ||
            chunk_store(keyring, pins, parts->devices, &manifest->devices, error)) &&
           (parts->memory < 0 ||
            delta_store(keyring, pins, parts->memory, base->memory, &manifest->memory, error)) &&
           delta_store(keyring, pins, parts->disk, base->disk, &manifest->disk, error) &&
           chunks_settle(tenant, error) && commit(archived, error);
}

static bool seems_whole(const Archived *archived)
{
    g_autoptr(GArray) chunks = manifest_chunks(&archived->manifest);
    for (unsigned i = 0; i < chunks->len; i++)
        if (!chunk_seems_sound(archived->keyring.tenant, &g_array_index(chunks, Chunk, i)))
            return false;
    return true;
}

/* Stores the template unless it is there. One that is damaged is mended from the caller's copy. */
static bool ensure_template(ArchiveName name, const ArchiveParts *template, GError **error)
{
    g_autofree char *upload = g_strconcat("upload of ", name.snapshot, NULL);
    LOCK_NAME(upload);
    g_autoptr(Archived) stored = archive_open(name, NULL);
    if (stored && !check_build(&stored->keyring, template, stored->manifest.devices.id, error))
        return false;
    if (stored && seems_whole(stored))
        return true;
    g_autoptr(Archived) fresh = archived_new(name, error);
    return fresh && store(fresh, name.tenant, template, &no_template, error);
}

static bool use_template(Archived *archived, ArchiveName name, const ArchiveParts *template,
                         GError **error)
{
    const char *id = name.snapshot;
    if (!check_part(id, error))
        return false;
    g_strlcpy(archived->manifest.template, id, NAME_SIZE);
    pin_template(archived->pins, name);
    return ensure_template(name, template, error) || fail_context(error, "the template %s", id);
}

bool archive_put(ArchiveName name, const ArchiveParts *parts, const char *template_id,
                 const ArchiveParts *template, GError **error)
{
    if (template_id && is_template(name))
        return fail(error, STATUS_INVALID, "a template is stored whole");
    g_autoptr(Archived) archived = archived_new(name, error);
    if (!archived)
        return false;
    if ((!template_id || use_template(archived, archive_name_template(name.tenant, template_id),
                                      template, error)) &&
        store(archived, name.tenant, parts, template_id ? template : &no_template, error))
        return true;
    collector_wake();
    return fail_context(error, "cannot store the snapshot");
}

/* A fault of the store is an error, lest a sound snapshot be taken for gone. */
static bool add_info(GPtrArray *infos, const Keyring *keyring, ArchiveName name, GError **error)
{
    g_autofree char *key = manifest_key(name);
    LOCK_NAME(key);
    g_auto(Manifest) manifest = {0};
    g_autoptr(GError) failure = NULL;
    if (manifest_load(keyring, key, &manifest, &failure)) {
        g_ptr_array_add(infos, g_steal_pointer(&manifest.info));
    } else if (error_status(failure) == STATUS_UNAVAILABLE) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    } else if (error_status(failure) != STATUS_NOT_FOUND) {
        log_warning("a snapshot is left out: %s", failure->message);
    }
    return true;
}

GPtrArray *archive_list(const char *tenant, const char *sandbox, GError **error)
{
    if (!check_owner((ArchiveName){tenant, sandbox}, error))
        return NULL;
    g_autoptr(GPtrArray) infos = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_auto(Keyring) keyring = {0};
    g_autofree char *prefix = g_strdup_printf(SNAPSHOTS_PREFIX, tenant, sandbox);
    g_autoptr(Listing) snapshots = objects_list(prefix);
    for (const char *snapshot; (snapshot = listing_next(snapshots));)
        if ((!*keyring.tenant && !keyring_open(tenant, &keyring, error)) ||
            !add_info(infos, &keyring, (ArchiveName){tenant, sandbox, snapshot}, error))
            return NULL;
    return listing_succeeded(snapshots, error) ? g_steal_pointer(&infos) : NULL;
}

bool archive_remove(ArchiveName name, GError **error)
{
    if (is_template(name))
        return fail(error, STATUS_INVALID, "a template goes when no snapshot pins it");
    g_autoptr(Archived) archived = archived_new(name, error);
    if (!archived)
        return false;

    /* Its chunks stay until the removal is durable. One that is unreadable can still be removed. */
    LOCK_NAME(archived->key);
    if (keyring_open(name.tenant, &archived->keyring, NULL))
        load_and_pin(archived, &archived->manifest, NULL);
    if (!objects_remove(archived->key, OBJECT_DURABLE, error))
        return false;
    collector_wake();
    return true;
}
