#include "control/image/digest.h"

#include <openssl/evp.h>

#include "base/error.h"

#define MAX_PADDING (64 * MIB)

/* OpenSSL hashes several times as fast as GLib. */
struct Verifier {
    Source source;
    const char *digest;
    EVP_MD_CTX *hash;
    uint64_t offset;
    bool ended;
};

bool digest_check_form(const char *digest, GError **error)
{
    return g_regex_match_simple("^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})\\z", digest,
                                G_REGEX_RAW, 0) ||
           fail(error, STATUS_INVALID,
                "\"%.200s\" is no digest: expected sha256: and 64 hexadecimal digits", digest);
}

char *digest_of(Bytes bytes)
{
    g_autofree char *sum = g_compute_checksum_for_data(G_CHECKSUM_SHA256, bytes.data, bytes.size);
    return g_strconcat("sha256:", sum, NULL);
}

Verifier *digest_verifier_new(Source source, const char *digest)
{
    Verifier *verifier = g_new(Verifier, 1);
    *verifier = (Verifier){source, digest, digest ? EVP_MD_CTX_new() : NULL};
    if (digest &&
        !EVP_DigestInit(verifier->hash,
                        g_str_has_prefix(digest, "sha512:") ? EVP_sha512() : EVP_sha256()))
        g_error("cannot start a hash");
    return verifier;
}

void digest_verifier_free(Verifier *verifier)
{
    EVP_MD_CTX_free(verifier->hash);
    g_free(verifier);
}

static bool compare(Verifier *verifier, GError **error)
{
    uint8_t sum[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    EVP_DigestFinal(verifier->hash, sum, &size);
    g_autoptr(GString) found = g_string_new_len(verifier->digest, sizeof "sha256:" - 1);
    for (unsigned i = 0; i < size; i++)
        g_string_append_printf(found, "%02x", sum[i]);
    return g_str_equal(found->str, verifier->digest) ||
           fail(error, STATUS_INVALID, "the content is damaged: its digest is %s, not %s",
                found->str, verifier->digest);
}

static bool read_verified(void *data, uint64_t offset, Bytes *bytes, GError **error)
{
    Verifier *verifier = data;
    g_assert(offset == verifier->offset);
    *bytes = NO_BYTES;
    if (verifier->ended)
        return true;
    if (!verifier->source.read(verifier->source.data, offset, bytes, error))
        return false;
    verifier->offset += bytes->size;
    verifier->ended = bytes->size == 0;
    if (!verifier->digest)
        return true;
    EVP_DigestUpdate(verifier->hash, bytes->data, bytes->size);
    return !verifier->ended || compare(verifier, error);
}

Source verifier_source(Verifier *verifier)
{
    return (Source){read_verified, verifier};
}

bool verifier_finish(Verifier *verifier, GError **error)
{
    uint64_t limit = verifier->offset + MAX_PADDING;
    for (Bytes bytes; !verifier->ended;) {
        if (!read_verified(verifier, verifier->offset, &bytes, error))
            return false;
        if (verifier->offset > limit)
            return fail(error, STATUS_INVALID, "other data follows the end of the archive");
    }
    return true;
}
