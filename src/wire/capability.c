#include "wire/capability.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/error.h"

/* The signed form is the signature and then the message. */
#define SIGNATURE_SIZE 64
#define MAX_SIGNED_SIZE 512
#define MAX_REMEMBERED 4096

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

struct Verifier {
    EVP_PKEY *key;
    GHashTable *verified; /* of GBytes */
};

DEFINE_SCHEMA(capability_schema, Capability, FIELD(Capability, version),
              EXECUTION_FIELDS(Capability), FIELD(Capability, access.purpose),
              FIELD(Capability, access.port), FIELD(Capability, access.protocol),
              FIELD(Capability, issued_ms));

EVP_PKEY *capability_key_load(const char *path, bool private_half, GError **error)
{
    g_autoptr(BIO) file = BIO_new_file(path, "r");
    EVP_PKEY *key = NULL;
    if (file)
        key =
            (private_half ? PEM_read_bio_PrivateKey : PEM_read_bio_PUBKEY)(file, NULL, NULL, NULL);
    if (key && EVP_PKEY_get_id(key) == EVP_PKEY_ED25519)
        return key;
    EVP_PKEY_free(key);
    fail_openssl(error, "cannot read an Ed25519 key from %s", path);
    return NULL;
}

Bytes capability_sign(EVP_PKEY *key, const Execution *execution, Access access, int64_t now,
                      Buffer *signed_form)
{
    Capability capability = {CAPABILITY_VERSION, *execution, access, now};
    auto_buffer Buffer buffer = {0};
    Bytes message = message_encode(&capability_schema, &capability, &buffer);

    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    size_t size = SIGNATURE_SIZE;
    if (EVP_DigestSignInit(context, NULL, NULL, NULL, key) != 1 ||
        EVP_DigestSign(context, buffer_reserve(signed_form, size), &size, message.data,
                       message.size) != 1)
        g_error("cannot sign a capability");
    buffer_commit(signed_form, size);
    buffer_append(signed_form, message);
    return buffer_bytes(signed_form);
}

Verifier *verifier_new(EVP_PKEY *key)
{
    Verifier *verifier = g_new(Verifier, 1);
    verifier->key = key;
    verifier->verified =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    return verifier;
}

void verifier_free(Verifier *verifier)
{
    EVP_PKEY_free(verifier->key);
    g_hash_table_unref(verifier->verified);
    g_free(verifier);
}

static Bytes signed_message(Bytes signed_form)
{
    return BYTES(signed_form.data + SIGNATURE_SIZE, signed_form.size - SIGNATURE_SIZE);
}

static bool signature_holds(Verifier *verifier, Bytes signed_form)
{
    if (signed_form.size <= SIGNATURE_SIZE || signed_form.size > MAX_SIGNED_SIZE)
        return false;
    g_autoptr(GBytes) whole = g_bytes_new(signed_form.data, signed_form.size);
    if (g_hash_table_contains(verifier->verified, whole))
        return true;

    Bytes message = signed_message(signed_form);
    g_autoptr(EVP_MD_CTX) context = EVP_MD_CTX_new();
    if (EVP_DigestVerifyInit(context, NULL, NULL, NULL, verifier->key) != 1 ||
        EVP_DigestVerify(context, signed_form.data, SIGNATURE_SIZE, message.data, message.size) !=
            1) {
        ERR_clear_error();
        return false;
    }
    if (g_hash_table_size(verifier->verified) == MAX_REMEMBERED)
        g_hash_table_remove_all(verifier->verified);
    g_hash_table_add(verifier->verified, g_steal_pointer(&whole));
    return true;
}

bool capability_verify(Verifier *verifier, Bytes signed_form, Access wanted, int64_t now,
                       Capability *capability, GError **error)
{
    if (!signature_holds(verifier, signed_form))
        return fail(error, STATUS_DENY, "the capability has a bad signature");
    if (!message_decode(&capability_schema, signed_message(signed_form), capability) ||
        capability->version != CAPABILITY_VERSION)
        return fail(error, STATUS_DENY, "the capability is of an unknown version");
    if (capability->issued_ms > now + CAPABILITY_SKEW_MS)
        return fail(error, STATUS_DENY, "the capability is from the future");
    if (capability->issued_ms < now - CAPABILITY_LIFETIME_MS - CAPABILITY_SKEW_MS)
        return fail(error, STATUS_DENY, "the capability has expired");
    if (capability->access.purpose != wanted.purpose)
        return fail(error, STATUS_DENY, "the capability is for another purpose");
    if (capability->access.port != wanted.port || capability->access.protocol != wanted.protocol)
        return fail(error, STATUS_DENY, "the capability is for another port or protocol");
    return true;
}

bool capability_match(const Capability *capability, const Execution *recorded, GError **error)
{
    if (!g_str_equal(capability->execution.sandbox, recorded->sandbox))
        return fail(error, STATUS_DENY, "the capability is for another sandbox");
    if (!execution_equal(&capability->execution, recorded))
        return fail(error, STATUS_REFRESH_ROUTE, "the capability is for another execution");
    return true;
}
