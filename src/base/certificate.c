#include "base/certificate.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/error.h"
#include "base/random.h"

/* A certificate starts in the past, for peers whose clock is behind. */
#define BACKDATE_SECONDS (24L * 60 * 60)
#define MAX_DNS_NAME 253

G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509_EXTENSION, X509_EXTENSION_free)

/* In the syntax of x509v3_config(5). One without a value is left out. */
typedef struct {
    int nid;
    const char *value;
} Extension;

void identity_free(Identity *identity)
{
    if (!identity)
        return;
    EVP_PKEY_free(identity->key);
    X509_free(identity->certificate);
    g_free(identity);
}

/* AF_INET, AF_INET6, or AF_UNSPEC for a DNS name. */
static int name_family(const char *name)
{
    struct in6_addr address;
    if (inet_pton(AF_INET, name, &address) == 1)
        return AF_INET;
    return inet_pton(AF_INET6, name, &address) == 1 ? AF_INET6 : AF_UNSPEC;
}

/* Names go into OpenSSL's configuration syntax, where a comma would start another. */
static bool check_names(const char *const *names, GError **error)
{
    if (!names[0])
        return fail(error, STATUS_INVALID, "a certificate needs a name");
    for (; *names; names++) {
        const char *name = g_str_has_prefix(*names, "*.") ? *names + 2 : *names;
        size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.");
        if (name_family(*names) == AF_UNSPEC && (!length || name[length] || length > MAX_DNS_NAME))
            return fail(error, STATUS_INVALID, "\"%s\" is no DNS name or IP address", *names);
    }
    return true;
}

static char *format_alternative_names(const char *const *names)
{
    GString *text = g_string_new(NULL);
    for (; *names; names++)
        g_string_append_printf(text, "%s%s:%s", text->len ? "," : "",
                               name_family(*names) == AF_UNSPEC ? "DNS" : "IP", *names);
    return g_string_free(text, false);
}

static char *format_constraints(const char *const *names)
{
    GString *text = g_string_new("critical");
    bool any_address = false, any_dns = false;
    for (; *names; names++) {
        int family = name_family(*names);
        if (family == AF_UNSPEC)
            g_string_append_printf(text, ",permitted;DNS:%s",
                                   g_str_has_prefix(*names, "*.") ? *names + 2 : *names);
        else
            g_string_append_printf(text, ",permitted;IP:%s/%s", *names,
                                   family == AF_INET ? "255.255.255.255"
                                                     : "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff");
        *(family == AF_UNSPEC ? &any_dns : &any_address) = true;
    }
    /* A kind of name that is not mentioned would be unconstrained. */
    if (!any_dns)
        g_string_append(text, ",permitted;DNS:invalid");
    if (!any_address)
        g_string_append(text, ",excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::");
    return g_string_free(text, false);
}

static bool add_extension(X509 *certificate, X509 *issuer, Extension wanted)
{
    if (!wanted.value)
        return true;
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    g_autoptr(X509_EXTENSION) extension =
        X509V3_EXT_conf_nid(NULL, &context, wanted.nid, wanted.value);
    return extension && X509_add_ext(certificate, extension, -1);
}

static bool add_to_subject(X509 *certificate, int nid, const char *text)
{
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_UTF8,
                                      (const uint8_t *)text, -1, -1, 0);
}

/* Signs itself if `authority` is NULL. `extensions` ends with a zeroed one. */
static Identity *identity_new(const Identity *authority, const char *title, unsigned days,
                              const Extension *extensions, GError **error)
{
    g_autoptr(Identity) identity = g_new(Identity, 1);
    *identity = (Identity){EVP_EC_gen("P-256"), X509_new()};
    X509 *certificate = identity->certificate;
    const Identity *issuer = authority ? authority : identity;

    /* Clients find an issuer by its subject, so no two may share one. */
    char unique[13];
    random_name(unique, sizeof unique - 1);

    bool made = identity->key && certificate && X509_set_version(certificate, X509_VERSION_3) &&
                ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_id()) &&
                X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATE_SECONDS) &&
                X509_time_adj_ex(X509_getm_notAfter(certificate), (int)days, 0, NULL) &&
                add_to_subject(certificate, NID_organizationalUnitName, unique) &&
                add_to_subject(certificate, NID_commonName, title) &&
                X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) &&
                X509_set_pubkey(certificate, identity->key);
    for (; made && extensions->nid; extensions++)
        made = add_extension(certificate, issuer->certificate, *extensions);
    if (!made || !X509_sign(certificate, issuer->key, EVP_sha256())) {
        fail_openssl(error, "cannot make a certificate");
        return NULL;
    }
    return g_steal_pointer(&identity);
}

Identity *identity_new_authority(const char *title, const char *const *permitted, unsigned days,
                                 GError **error)
{
    if (permitted && !check_names(permitted, error))
        return NULL;
    g_autofree char *constraints = permitted ? format_constraints(permitted) : NULL;
    const Extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_name_constraints, constraints},
        {0},
    };
    return identity_new(NULL, title, days, extensions, error);
}

Identity *identity_issue(const Identity *authority, const char *const *names, unsigned days,
                         GError **error)
{
    if (!check_names(names, error))
        return NULL;
    g_autofree char *alternative_names = format_alternative_names(names);
    const Extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth,clientAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, alternative_names},
        {0},
    };
    /* The title has a space, so that no client takes it for a host name. */
    return identity_new(authority, "Space service", days, extensions, error);
}

EVP_PKEY *key_from_pem(Bytes pem, GError **error)
{
    g_autoptr(BIO) text = BIO_new_mem_buf(pem.data, (int)pem.size);
    /* With an empty passphrase, OpenSSL does not ask the terminal for one. */
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, "");
    if (!key)
        fail_openssl(error, "found no private key in PEM form without a passphrase");
    return key;
}

bool identity_encode(const Identity *identity, Buffer *certificate, Buffer *key, GError **error)
{
    int certificate_size = i2d_X509(identity->certificate, NULL);
    int key_size = i2d_PrivateKey(identity->key, NULL);
    if (certificate_size <= 0 || key_size <= 0)
        return fail_openssl(error, "cannot encode a certificate and its key");
    i2d_X509(identity->certificate,
             &(uint8_t *){buffer_reserve(certificate, (size_t)certificate_size)});
    i2d_PrivateKey(identity->key, &(uint8_t *){buffer_reserve(key, (size_t)key_size)});
    buffer_commit(certificate, (size_t)certificate_size);
    buffer_commit(key, (size_t)key_size);
    return true;
}

Identity *identity_decode(Bytes certificate, Bytes key, GError **error)
{
    g_autoptr(Identity) identity = g_new(Identity, 1);
    *identity = (Identity){d2i_PrivateKey(EVP_PKEY_EC, NULL, &key.data, (long)key.size),
                           d2i_X509(NULL, &certificate.data, (long)certificate.size)};
    if (!identity->key || !identity->certificate) {
        fail_openssl(error, "cannot read a certificate and its key");
        return NULL;
    }
    return g_steal_pointer(&identity);
}

Identity *identity_load(const char *path, GError **error)
{
    g_autoptr(BIO) file = BIO_new_file(path, "re");
    if (!file) {
        fail_errno(error, "cannot open %s", path);
        return NULL;
    }
    g_autoptr(Identity) identity = g_new0(Identity, 1);
    identity->key = PEM_read_bio_PrivateKey(file, NULL, NULL, "");
    if (identity->key && BIO_seek(file, 0) == 0)
        identity->certificate = PEM_read_bio_X509(file, NULL, NULL, NULL);
    if (!identity->certificate || !X509_check_private_key(identity->certificate, identity->key)) {
        fail_openssl(error, "%s does not hold a key and its certificate", path);
        return NULL;
    }
    return g_steal_pointer(&identity);
}

static bool save(EVP_PKEY *key, X509 *certificate, const char *path, GError **error)
{
    g_autoptr(BIO) pem = BIO_new(BIO_s_secmem());
    if (!pem || (key && !PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL)) ||
        !PEM_write_bio_X509(pem, certificate))
        return fail_openssl(error, "cannot encode %s", path);
    char *text = NULL;
    long size = BIO_get_mem_data(pem, &text);
    return g_file_set_contents_full(path, text, size,
                                    G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                    key ? 0600 : 0644, error);
}

bool identity_save(const Identity *identity, const char *path, GError **error)
{
    return save(identity->key, identity->certificate, path, error);
}

bool identity_save_certificate(const Identity *identity, const char *path, GError **error)
{
    return save(NULL, identity->certificate, path, error);
}
