#include "node/keyring.h"

#include <openssl/hmac.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/random.h"
#include "node/archive_layout.h"
#include "node/objects.h"

G_STATIC_ASSERT(STORAGE_KEY_SIZE == SECRET_SIZE && DIGEST_SIZE == SECRET_SIZE);

static const SealedFormat format = {{'S', 'P', 'K', 'Y'}, 1, 4 * KIB};
static Secret local_key;

void keyring_clear(Keyring *keyring)
{
    explicit_bzero(keyring, sizeof *keyring);
}

bool keyring_load_local_key(const char *path, GError **error)
{
    return secret_load(path, &local_key, error) || fail_context(error, "the storage key");
}

static bool hmac(const Secret *secret, Bytes bytes, uint8_t *digest, GError **error)
{
    return HMAC(EVP_sha256(), secret->bytes, SECRET_SIZE, bytes.data, bytes.size, digest, NULL) ||
           fail_openssl(error, "cannot compute a keyed hash");
}

bool keyring_digest(const Keyring *keyring, Bytes bytes, uint8_t digest[DIGEST_SIZE],
                    GError **error)
{
    return hmac(&keyring->naming, bytes, digest, error);
}

static bool unwrap(const char *key, Secret *data_key, GError **error)
{
    auto_buffer Buffer object = {0};
    g_autoptr(GError) failure = NULL;
    Bytes contents = NO_BYTES;
    bool opened = sealed_get(&format, &local_key, key, &object, &contents, &failure) &&
                  (contents.size == SECRET_SIZE || sealed_fail_damaged(&failure, key));
    if (opened)
        memcpy(data_key->bytes, contents.data, SECRET_SIZE);
    if (object.memory)
        explicit_bzero(object.memory, object.capacity);

    if (error_status(failure) == STATUS_NOT_FOUND)
        return fail(error, STATUS_INTERNAL, "the data key %s is missing from the object store",
                    key);
    if (error_status(failure) == STATUS_INTERNAL)
        return fail(error, STATUS_INTERNAL,
                    "the data key %s is damaged, or was stored under another storage key", key);
    if (failure)
        g_propagate_error(error, g_steal_pointer(&failure));
    return opened;
}

static bool create(const char *key, GError **error)
{
    g_auto(Secret) data_key;
    random_fill(&data_key, sizeof data_key);
    auto_buffer Buffer object = {0};
    return sealed_make(&format, &local_key, key, BYTES(&data_key, SECRET_SIZE), &object, error) &&
           objects_put_if_absent(key, buffer_bytes(&object), error);
}

/* A key's record comes before all else, so a new key can never orphan existing objects. */
static bool has_objects(const char *tenant, bool *found, GError **error)
{
    g_autofree char *prefix = g_strdup_printf(TENANT_PREFIX, tenant);
    g_autoptr(Listing) listing = objects_list(prefix);
    *found = listing_next(listing) != NULL;
    return listing_succeeded(listing, error);
}

static bool load(const char *tenant, bool may_create, Keyring *keyring, GError **error)
{
    g_autofree char *key = g_strdup_printf(KEYRING_KEY, tenant);
    bool known;
    if (!has_objects(tenant, &known, error))
        return false;
    if (!known && !may_create)
        return fail(error, STATUS_NOT_FOUND, "the tenant %s has nothing stored", tenant);

    /* Of several that create at once, all go on with the one record that was stored. */
    g_auto(Secret) data_key = {0};
    g_strlcpy(keyring->tenant, tenant, sizeof keyring->tenant);
    return (known || create(key, error)) && unwrap(key, &data_key, error) &&
           hmac(&data_key, bytes_of_text("naming"), keyring->naming.bytes, error) &&
           hmac(&data_key, bytes_of_text("sealing"), keyring->sealing.bytes, error);
}

bool keyring_open(const char *tenant, Keyring *keyring, GError **error)
{
    return load(tenant, false, keyring, error);
}

bool keyring_ensure(const char *tenant, Keyring *keyring, GError **error)
{
    return load(tenant, true, keyring, error);
}
