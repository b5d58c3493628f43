#include "control/egress/data_key.h"

#include "base/error.h"
#include "base/layout.h"
#include "base/random.h"
#include "control/table.h"

#define FINGERPRINT_LENGTH 16

static const SealedFormat key_format = {{'S', 'P', 'D', 'K'}, 1, SECRET_SIZE};
static const SealedFormat text_format = {{'S', 'P', 'S', 'T'}, 1, MAX_SECRET_SIZE};

static Secret wrapping_key;
/* Data keys are filed under this, so a lost wrapping key costs the old values and nothing more. */
static char wrapper[FINGERPRINT_LENGTH + 1];

bool data_key_start(const char *wrapping_key_file, GError **error)
{
    if (!secret_load(wrapping_key_file, &wrapping_key, error))
        return fail_context(error, "the credential key");
    g_autofree char *digest =
        g_compute_hmac_for_string(G_CHECKSUM_SHA256, wrapping_key.bytes, SECRET_SIZE, "name", -1);
    g_strlcpy(wrapper, digest, sizeof wrapper);
    return true;
}

static bool make_key(const char *tenant, GError **error)
{
    g_auto(Secret) key;
    random_fill(&key, sizeof key);
    auto_buffer Buffer wrapped = {0};
    return sealed_make(&key_format, &wrapping_key, tenant, BYTES(&key, sizeof key), &wrapped,
                       error) &&
           db_write(&DB_STATEMENT("INSERT INTO data_keys VALUES (?1, ?2, ?3) "
                                  "ON CONFLICT DO NOTHING",
                                  DB_TEXT_OF(tenant), DB_TEXT_OF(wrapper),
                                  DB_BLOB_OF(buffer_bytes(&wrapped))),
                    1, false, error);
}

static bool read_wrapped(const char *tenant, Buffer *wrapped, GError **error)
{
    return db_read(DB_STATEMENT("SELECT wrapped FROM data_keys WHERE tenant = ?1 AND wrapper = ?2",
                                DB_TEXT_OF(tenant), DB_TEXT_OF(wrapper)),
                   table_append_bytes, wrapped, error);
}

static bool get_key(const char *tenant, Secret *key, GError **error)
{
    auto_secret_buffer Buffer wrapped = {0};
    Bytes contents;
    if (!read_wrapped(tenant, &wrapped, error) ||
        (buffer_size(&wrapped) == 0 &&
         !(make_key(tenant, error) && read_wrapped(tenant, &wrapped, error))) ||
        !sealed_open(&key_format, &wrapping_key, tenant, &wrapped, &contents, error))
        return fail_context(error, "the data key");
    memcpy(key, contents.data, MIN(contents.size, sizeof *key));
    return true;
}

bool data_key_seal(const char *tenant, const char *label, const char *text, Buffer *sealed,
                   GError **error)
{
    g_auto(Secret) key = {0};
    return get_key(tenant, &key, error) &&
           sealed_make(&text_format, &key, label, bytes_of_text(text), sealed, error);
}

char *data_key_open(const char *tenant, const char *label, Bytes sealed, GError **error)
{
    g_auto(Secret) key = {0};
    if (!get_key(tenant, &key, error))
        return NULL;
    auto_secret_buffer Buffer object = {0};
    Bytes contents;
    buffer_append(&object, sealed);
    if (sealed_open(&text_format, &key, label, &object, &contents, NULL))
        return g_strndup((const char *)contents.data, contents.size);
    fail(error, STATUS_INTERNAL,
         "the value cannot be decrypted: it is damaged, or " CREDENTIAL_KEY_FILE
         " has been replaced; put that back, or set the value again");
    return NULL;
}
