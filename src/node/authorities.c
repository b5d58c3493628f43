#include "node/authorities.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/certificate.h"
#include "base/error.h"
#include "base/layout.h"

/* They travel with every activation. */
#define MAX_SIZE (64 * KIB)

static Buffer authorities;

/* Written afresh, so that a guest gets the usual form whatever the file's was. */
static bool add(X509 *certificate, GError **error)
{
    g_autoptr(BIO) pem = BIO_new(BIO_s_mem());
    if (!pem || !PEM_write_bio_X509(pem, certificate) || BIO_write(pem, "", 1) != 1)
        return fail_openssl(error, "cannot encode an authority's certificate");
    char *text = NULL;
    BIO_get_mem_data(pem, &text);

    /* A renewed authority has the subject of its predecessor. */
    g_autofree char *hash = g_strdup_printf("%08lx.", X509_subject_name_hash(certificate));
    unsigned namesakes = 0;
    TEXT_LIST_FOREACH (item, text_list_of(&authorities))
        namesakes += g_str_has_prefix(item, hash);
    g_autofree char *name = g_strdup_printf("%s%u", hash, namesakes);
    text_list_add(&authorities, name);
    text_list_add(&authorities, text);
    return buffer_size(&authorities) <= MAX_SIZE ||
           fail(error, STATUS_TOO_LARGE,
                "the authorities under [network] take more than %zu KiB: name only the private "
                "ones, since the system's are trusted anyway",
                MAX_SIZE / KIB);
}

static bool add_file(const char *path, GError **error)
{
    g_autoptr(BIO) file = BIO_new_file(path, "re");
    if (!file)
        return fail_errno(error, "cannot open %s", path);
    for (;;) {
        g_autoptr(X509) certificate = PEM_read_bio_X509(file, NULL, NULL, NULL);
        ERR_clear_error();
        if (!certificate || !add(certificate, error))
            return !certificate;
    }
}

bool authorities_load(GError **error)
{
    return add_file(INTERCEPTION_AUTHORITY_FILE, error) &&
           add_file(PRIVATE_AUTHORITIES_FILE, error);
}

TextList authorities_for_guests(void)
{
    return text_list_of(&authorities);
}
