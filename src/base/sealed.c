#include "base/sealed.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/random.h"

#define TAG_SIZE 16

typedef struct {
    char magic[4];
    uint32_t version; /* little-endian */
    uint8_t nonce[12];
} Header;

G_STATIC_ASSERT(SEALED_OVERHEAD == sizeof(Header) + TAG_SIZE);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

void secret_clear(Secret *secret)
{
    explicit_bzero(secret, sizeof *secret);
}

bool secret_load(const char *path, Secret *secret, GError **error)
{
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot open the key %s", path);
    if (status.st_size != SECRET_SIZE || read(fd, secret->bytes, SECRET_SIZE) != SECRET_SIZE)
        return fail(error, STATUS_INVALID, "the key %s is not %d bytes", path, SECRET_SIZE);
    return true;
}

void secret_text_free(char *text)
{
    if (text)
        explicit_bzero(text, strlen(text));
    g_free(text);
}

void secret_text_clear(char **text)
{
    g_clear_pointer(text, secret_text_free);
}

void secret_buffer_clear(Buffer *buffer)
{
    if (buffer->memory)
        explicit_bzero(buffer->memory, buffer->end);
    buffer_clear(buffer);
}

bool sealed_fail_damaged(GError **error, const char *key)
{
    return fail(error, STATUS_INTERNAL, "the stored object %s is damaged", key);
}

/* Writes the tag when it encrypts, and checks it when it decrypts. */
static bool run_cipher(bool encrypt, const Secret *secret, const Header *header, const char *key,
                       Bytes input, uint8_t *output, uint8_t *tag)
{
    g_autoptr(EVP_CIPHER_CTX) cipher = EVP_CIPHER_CTX_new();
    int size;
    return cipher &&
           EVP_CipherInit(cipher, EVP_aes_256_gcm(), secret->bytes, header->nonce, encrypt) &&
           EVP_CipherUpdate(cipher, NULL, &size, (const uint8_t *)header, sizeof *header) &&
           EVP_CipherUpdate(cipher, NULL, &size, (const uint8_t *)key, (int)strlen(key)) &&
           EVP_CipherUpdate(cipher, output, &size, input.data, (int)input.size) &&
           (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) > 0) &&
           EVP_CipherFinal_ex(cipher, output + size, &size) &&
           (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) > 0);
}

bool sealed_make(const SealedFormat *format, const Secret *secret, const char *key, Bytes contents,
                 Buffer *object, GError **error)
{
    if (contents.size > format->max_size)
        return fail(error, STATUS_TOO_LARGE, "%s would be larger than %zu bytes", key,
                    format->max_size);
    Header header = {.version = GUINT32_TO_LE(format->version)};
    memcpy(header.magic, format->magic, sizeof header.magic);
    random_fill(header.nonce, sizeof header.nonce);

    uint8_t *start = buffer_reserve(object, contents.size + SEALED_OVERHEAD);
    uint8_t *body = mempcpy(start, &header, sizeof header);
    if (!run_cipher(true, secret, &header, key, contents, body, body + contents.size))
        return fail_openssl(error, "cannot encrypt %s", key);
    buffer_commit(object, contents.size + SEALED_OVERHEAD);
    return true;
}

bool sealed_open(const SealedFormat *format, const Secret *secret, const char *key, Buffer *object,
                 Bytes *contents, GError **error)
{
    Header header;
    if (buffer_size(object) < SEALED_OVERHEAD)
        return sealed_fail_damaged(error, key);
    memcpy(&header, object->memory, sizeof header);
    if (memcmp(header.magic, format->magic, sizeof header.magic) != 0)
        return sealed_fail_damaged(error, key);
    uint32_t version = GUINT32_FROM_LE(header.version);
    if (version > format->version)
        return fail(error, STATUS_UNSUPPORTED,
                    "the stored object %s has version %u, from a later release of Space", key,
                    version);

    uint8_t *body = object->memory + sizeof header;
    *contents = BYTES(body, buffer_size(object) - SEALED_OVERHEAD);
    return run_cipher(false, secret, &header, key, *contents, body, body + contents->size) ||
           sealed_fail_damaged(error, key);
}
