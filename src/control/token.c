#include "control/token.h"

#include <openssl/crypto.h>

#include "base/error.h"
#include "base/layout.h"

static GHmac *keyed;

bool token_load_key(const char *path, GError **error)
{
    g_autofree char *key = NULL;
    size_t size;
    if (!g_file_get_contents(path, &key, &size, error))
        return false;
    if (size != TOKEN_KEY_SIZE)
        return fail(error, STATUS_INTERNAL, "%s is damaged", path);
    keyed = g_hmac_new(G_CHECKSUM_SHA256, (const guchar *)key, size);
    explicit_bzero(key, size);
    return true;
}

Token token_for(TokenKind kind, const char *sandbox)
{
    static const char *const labels[] = {"access:", "traffic:", "upload:", "volume:"};
    g_autoptr(GHmac) hmac = g_hmac_copy(keyed);
    g_hmac_update(hmac, (const guchar *)labels[kind], -1);
    g_hmac_update(hmac, (const guchar *)sandbox, -1);
    Token token;
    g_strlcpy(token.text, g_hmac_get_string(hmac), sizeof token.text);
    return token;
}

bool token_matches(TokenKind kind, const char *sandbox, const char *given)
{
    Token token = token_for(kind, sandbox);
    return given && strlen(given) == strlen(token.text) &&
           CRYPTO_memcmp(given, token.text, strlen(token.text)) == 0;
}
