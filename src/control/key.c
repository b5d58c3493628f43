#include "control/key.h"

#include "base/error.h"
#include "base/random.h"
#include "control/store.h"

static char *hash_key(const char *key)
{
    return g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);
}

char *key_create(const char *tenant, GError **error)
{
    if (!name_is_valid(tenant)) {
        fail(error, STATUS_INVALID,
             "a tenant's name has up to %d lower-case letters, digits and hyphens", NAME_SIZE - 1);
        return NULL;
    }
    uint32_t words[5];
    random_fill(words, sizeof words);
    /* E2B's clients insist on this form. */
    g_autofree char *key = g_strdup_printf("e2b_%08x%08x%08x%08x%08x", words[0], words[1], words[2],
                                           words[3], words[4]);
    g_autofree char *hash = hash_key(key);
    return store_add_key(hash, tenant, error) && store_sync(error) ? g_steal_pointer(&key) : NULL;
}

bool key_authenticate(const char *key, char *tenant, GError **error)
{
    if (!key || !*key)
        return fail(error, STATUS_UNAUTHENTICATED, "the request has no X-API-Key header");
    g_autofree char *hash = hash_key(key);
    return store_find_key(hash, tenant, error) &&
           (*tenant || fail(error, STATUS_UNAUTHENTICATED, "the API key is not valid"));
}
