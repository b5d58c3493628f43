#include "control/e2b/signature.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/error.h"
#include "control/control.h"
#include "control/route.h"
#include "control/token.h"

#define VERSION_PREFIX "v1_"
#define DIGEST_TEXT_SIZE 43 /* SHA-256 in base64 without padding */

/* Searches that find nothing, or are under way. One that finds its sandbox is refunded. */
#define SEARCH_BURST 100
#define SEARCH_INTERVAL_US (G_USEC_PER_SEC / 20)

/* The signed text is path:operation:user:token, and :expiry if there is one. */
struct Signature {
    GChecksum *before_token;
    char after_token[24];
    char digest[DIGEST_TEXT_SIZE];
};

typedef struct {
    Signature *signature;
    SignerCallback done;
    void *data;
    char *signer;
    GError *error;
} Search;

/* When the searches so far will have been paid for, on the monotonic clock. */
static int64_t searches_paid_us;

static bool fail_invalid(GError **error)
{
    return fail(error, STATUS_UNAUTHENTICATED, "invalid signature");
}

static bool read_expiry(Signature *signature, const char *text, GError **error)
{
    gint64 expiry;
    if (!g_ascii_string_to_signed(text, 10, G_MININT64, G_MAXINT64, &expiry, NULL))
        return fail(error, STATUS_INVALID, "signature_expiration must be a time in seconds");
    if (expiry < now_ms() / 1000)
        return fail(error, STATUS_UNAUTHENTICATED, "signature is already expired");
    g_snprintf(signature->after_token, sizeof signature->after_token, ":%" G_GINT64_FORMAT, expiry);
    return true;
}

static bool read_signature(Signature *signature, const Query *query, const char *operation,
                           GError **error)
{
    const char *given = query_get(query, "signature"), *path = query_get(query, "path");
    const char *user = query_get(query, "username");
    const char *expiry = query_get(query, "signature_expiration");
    if (!given)
        return fail(error, STATUS_UNAUTHENTICATED, "an access token or a signature is required");
    /* With a colon in the user, one signed text could be read as two different requests. */
    if (!g_str_has_prefix(given, VERSION_PREFIX) ||
        strlen(given) != strlen(VERSION_PREFIX) + DIGEST_TEXT_SIZE || (user && strchr(user, ':')))
        return fail_invalid(error);
    memcpy(signature->digest, given + strlen(VERSION_PREFIX), DIGEST_TEXT_SIZE);

    g_autofree char *start = g_strjoin(":", path ?: "", operation, user ?: "", "", NULL);
    g_checksum_update(signature->before_token, (const guchar *)start, -1);
    return !expiry || read_expiry(signature, expiry, error);
}

Signature *signature_parse(const Query *query, const char *operation, GError **error)
{
    g_autoptr(Signature) signature = g_new0(Signature, 1);
    signature->before_token = g_checksum_new(G_CHECKSUM_SHA256);
    return read_signature(signature, query, operation, error) ? g_steal_pointer(&signature) : NULL;
}

void signature_free(Signature *signature)
{
    g_checksum_free(signature->before_token);
    g_free(signature);
}

bool signature_verify(const Signature *signature, const char *sandbox, GError **error)
{
    Token token = token_for(TOKEN_ACCESS, sandbox);
    g_autoptr(GChecksum) checksum = g_checksum_copy(signature->before_token);
    g_checksum_update(checksum, (const guchar *)token.text, -1);
    g_checksum_update(checksum, (const guchar *)signature->after_token, -1);

    uint8_t digest[SHA256_DIGEST_LENGTH], text[DIGEST_TEXT_SIZE + sizeof "="];
    gsize size = sizeof digest;
    g_checksum_get_digest(checksum, digest, &size);
    EVP_EncodeBlock(text, digest, sizeof digest);
    return CRYPTO_memcmp(text, signature->digest, DIGEST_TEXT_SIZE) == 0 || fail_invalid(error);
}

static void search_running(void *data)
{
    Search *search = data;
    g_autoptr(GPtrArray) running = route_list_running(&search->error);
    if (!running)
        return;
    for (unsigned i = 0; i < running->len && !search->signer; i++)
        if (signature_verify(search->signature, running->pdata[i], NULL))
            search->signer = g_strdup(running->pdata[i]);
    if (!search->signer)
        fail(&search->error, STATUS_UNAUTHENTICATED,
             "invalid signature, or its sandbox does not run");
}

static void search_finish(void *data)
{
    Search *search = data;
    if (search->signer)
        searches_paid_us -= SEARCH_INTERVAL_US;
    search->done(search->signer, search->error, search->data);
    signature_free(search->signature);
    g_clear_error(&search->error);
    g_free(search->signer);
    g_free(search);
}

void signature_find_signer(Signature *signature, SignerCallback done, void *data)
{
    Search *search = g_new(Search, 1);
    *search = (Search){signature, done, data};

    int64_t now = g_get_monotonic_time();
    searches_paid_us = MAX(searches_paid_us, now);
    if (searches_paid_us - now >= SEARCH_BURST * SEARCH_INTERVAL_US) {
        fail(&search->error, STATUS_EXHAUSTED, "too many signed URLs that name no sandbox");
        search_finish(search);
        return;
    }
    searches_paid_us += SEARCH_INTERVAL_US;
    workers_run(control.queries, search_running, search_finish, search);
}
