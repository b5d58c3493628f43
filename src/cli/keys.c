/* In each group of files one is written last, so its presence shows that the group is whole. */
#include "cli/keys.h"

#include <openssl/pem.h>
#include <unistd.h>

#include "base/certificate.h"
#include "base/error.h"
#include "base/layout.h"
#include "base/random.h"
#include "base/sealed.h"
#include "cli/files.h"
#include "cli/tool.h"

/* Nothing renews these, and none is of use beyond its installation. */
#define LIFETIME_DAYS (30 * 365)

static bool save_public(const Installation *installation, const char *name, Bytes contents,
                        GError **error)
{
    g_autofree char *path = installation_path(installation, name);
    return file_replace(path, contents, ROOT_USER, 0644, error);
}

static bool save_secret(const Installation *installation, const char *name, unsigned user,
                        Bytes contents, GError **error)
{
    g_autofree char *path = installation_path(installation, name);
    return file_replace(path, contents, layout_user(installation->slot, user), 0600, error);
}

static Bytes bio_bytes(BIO *bio)
{
    char *text = NULL;
    long size = BIO_get_mem_data(bio, &text);
    return BYTES(text, (size_t)size);
}

static bool save_identity(const Installation *installation, const char *name, unsigned user,
                          const Identity *identity, GError **error)
{
    g_autofree char *path = installation_path(installation, name);
    uid_t owner = layout_user(installation->slot, user);
    return identity_save(identity, path, error) &&
           (lchown(path, owner, owner) == 0 || fail_errno(error, "cannot hand over %s", path));
}

static bool save_certificate(const Installation *installation, const char *name,
                             const Identity *identity, GError **error)
{
    g_autofree char *path = installation_path(installation, name);
    return identity_save_certificate(identity, path, error);
}

static bool save_random(const Installation *installation, const char *name, unsigned user,
                        size_t size, GError **error)
{
    g_autofree uint8_t *key = g_malloc(size);
    random_fill(key, size);
    return save_secret(installation, name, user, BYTES(key, size), error);
}

static bool ensure_token_key(const Installation *installation, GError **error)
{
    return installation_has(installation, TOKEN_KEY_FILE) ||
           save_random(installation, TOKEN_KEY_FILE, USER_CONTROL, TOKEN_KEY_SIZE, error);
}

static bool ensure_credential_key(const Installation *installation, GError **error)
{
    return installation_has(installation, CREDENTIAL_KEY_FILE) ||
           save_random(installation, CREDENTIAL_KEY_FILE, USER_CONTROL, SECRET_SIZE, error);
}

/* A new key could read nothing that is stored, and would hide that the old one is needed. */
static bool ensure_storage_key(const Installation *installation, GError **error)
{
    if (installation_has(installation, STORAGE_KEY_FILE))
        return true;
    g_autofree char *objects = installation_path(installation, OBJECTS_DIR);
    g_autoptr(GDir) dir = g_dir_open(objects, 0, error);
    if (!dir)
        return false;
    for (const char *name; (name = g_dir_read_name(dir));)
        if (!g_str_equal(name, "lost+found"))
            return fail(error, STATUS_CONFLICT,
                        "%s/" STORAGE_KEY_FILE " is missing, and nothing in %s can be read without "
                        "it; put the key back, or empty that folder to give up every suspended "
                        "sandbox",
                        installation->dir, objects);
    return save_random(installation, STORAGE_KEY_FILE, USER_NODE, STORAGE_KEY_SIZE, error);
}

static bool ensure_capability_key(const Installation *installation, GError **error)
{
    if (installation_has(installation, CAPABILITY_KEY_FILE) &&
        installation_has(installation, CAPABILITY_PUBLIC_KEY_FILE))
        return true;
    unlinkat(installation->fd, CAPABILITY_PUBLIC_KEY_FILE, 0);

    g_autoptr(EVP_PKEY) key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    g_autoptr(BIO) secret = BIO_new(BIO_s_secmem());
    g_autoptr(BIO) public = BIO_new(BIO_s_mem());
    if (!key || !PEM_write_bio_PrivateKey(secret, key, NULL, NULL, 0, NULL, NULL) ||
        !PEM_write_bio_PUBKEY(public, key))
        return fail_openssl(error, "cannot make the capability key");
    return save_secret(installation, CAPABILITY_KEY_FILE, USER_CONTROL, bio_bytes(secret), error) &&
           save_public(installation, CAPABILITY_PUBLIC_KEY_FILE, bio_bytes(public), error);
}

/* The authority's key is not kept: with it, either end could pose as the other. */
static bool ensure_link(const Installation *installation, GError **error)
{
    static const struct {
        const char *file, *name;
        unsigned user;
    } ends[] = {
        {CONTROL_IDENTITY_FILE, CONTROL_LINK_NAME, USER_CONTROL},
        {NODE_IDENTITY_FILE, LOCAL_NODE_NAME, USER_NODE},
    };
    bool whole = installation_has(installation, LINK_AUTHORITY_FILE);
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++)
        whole = whole && installation_has(installation, ends[i].file);
    if (whole)
        return true;
    unlinkat(installation->fd, LINK_AUTHORITY_FILE, 0);

    g_autoptr(Identity) authority =
        identity_new_authority("Space node link", NULL, LIFETIME_DAYS, error);
    if (!authority)
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(ends); i++) {
        g_autoptr(Identity) end =
            identity_issue(authority, ARGUMENTS(ends[i].name), LIFETIME_DAYS, error);
        if (!end || !save_identity(installation, ends[i].file, ends[i].user, end, error))
            return false;
    }
    return save_certificate(installation, LINK_AUTHORITY_FILE, authority, error);
}

static bool ensure_interception_authority(const Installation *installation, GError **error)
{
    if (installation_has(installation, INTERCEPTION_IDENTITY_FILE) &&
        installation_has(installation, INTERCEPTION_AUTHORITY_FILE))
        return true;
    unlinkat(installation->fd, INTERCEPTION_AUTHORITY_FILE, 0);

    g_autoptr(Identity) authority =
        identity_new_authority("Space sandbox gateway", NULL, LIFETIME_DAYS, error);
    return authority &&
           save_identity(installation, INTERCEPTION_IDENTITY_FILE, USER_CONTROL, authority,
                         error) &&
           save_certificate(installation, INTERCEPTION_AUTHORITY_FILE, authority, error);
}

static char *read_text(const Installation *installation, const char *name, GError **error)
{
    g_autofree char *path = installation_path(installation, name);
    char *text;
    return g_file_get_contents(path, &text, NULL, error) ? text : NULL;
}

static bool ensure_public_authority(const Installation *installation, const char *const *names,
                                    GError **error)
{
    g_autofree char *wanted = g_strjoinv("\n", (char **)names);
    g_autofree char *present = read_text(installation, AUTHORITY_NAMES_FILE, NULL);
    if (g_strcmp0(present, wanted) == 0 && installation_has(installation, PUBLIC_AUTHORITY_FILE) &&
        installation_has(installation, PUBLIC_AUTHORITY_IDENTITY_FILE))
        return true;
    unlinkat(installation->fd, AUTHORITY_NAMES_FILE, 0);

    /* Clients find an authority by its title, and may trust several installations. */
    g_autofree char *title = g_strdup_printf("Space local authority %08x", (unsigned)random_id());
    g_autoptr(Identity) authority = identity_new_authority(title, names, LIFETIME_DAYS, error);
    return authority &&
           save_identity(installation, PUBLIC_AUTHORITY_IDENTITY_FILE, USER_CONTROL, authority,
                         error) &&
           save_certificate(installation, PUBLIC_AUTHORITY_FILE, authority, error) &&
           save_public(installation, AUTHORITY_NAMES_FILE, bytes_of_text(wanted), error);
}

/* SSL_CERT_FILE replaces the system's authorities, so the file must hold them too. */
static bool write_bundle(const Installation *installation, const char *from, const char *to,
                         GError **error)
{
    g_autofree char *ours = read_text(installation, from, error);
    g_autofree char *system = NULL;
    if (!ours || !g_file_get_contents(SYSTEM_AUTHORITIES, &system, NULL, error))
        return false;
    g_autofree char *bundle = g_strconcat(ours, system, NULL);
    return save_public(installation, to, bytes_of_text(bundle), error);
}

/* Written afresh from what was parsed, so that a key in the same file goes nowhere. */
static bool read_certificates(const char *path, BIO *pem, GError **error)
{
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, error))
        return false;
    g_autoptr(BIO) file = BIO_new_mem_buf(text, -1);
    for (const char *rest = text; (rest = strstr(rest, "BEGIN " PEM_STRING_X509)); rest++) {
        g_autoptr(X509) certificate = PEM_read_bio_X509(file, NULL, NULL, NULL);
        if (!certificate || !PEM_write_bio_X509(pem, certificate))
            return fail_openssl(error, "%s holds a damaged certificate", path);
    }
    return BIO_pending(pem) > 0 ||
           fail(error, STATUS_INVALID, "%s holds no certificate in PEM form", path);
}

static bool write_upstream_authorities(const Installation *installation, const Config *config,
                                       GError **error)
{
    g_autoptr(BIO) pem = BIO_new(BIO_s_mem());
    if (*config->authorities && !read_certificates(config->authorities, pem, error))
        return fail_context(error, "the setting authorities");
    char *private;
    BIO_write(pem, "", 1);
    BIO_get_mem_data(pem, &private);
    return save_public(installation, PRIVATE_AUTHORITIES_FILE, bytes_of_text(private), error) &&
           write_bundle(installation, PRIVATE_AUTHORITIES_FILE, UPSTREAM_AUTHORITIES_FILE, error);
}

static bool copy_vault_token(const Installation *installation, const Config *config, GError **error)
{
    if (!*config->vault_address) {
        unlinkat(installation->fd, VAULT_TOKEN_FILE, 0);
        return true;
    }
    auto_secret char *text = NULL;
    if (!g_file_get_contents(config->vault_token_file, &text, NULL, error))
        return fail_context(error, "the setting vault_token_file");
    const char *token = g_strstrip(text + (g_str_has_prefix(text, "\xef\xbb\xbf") ? 3 : 0));
    if (!g_regex_match_simple("^[!-~]+$", token, G_REGEX_RAW, 0))
        return fail(error, STATUS_INVALID, "%s must hold a Vault token and nothing else, in UTF-8",
                    config->vault_token_file);
    return save_secret(installation, VAULT_TOKEN_FILE, USER_CONTROL, bytes_of_text(token), error);
}

bool keys_ensure(const Installation *installation, const Config *config, const Address *address,
                 GError **error)
{
    const char *names[] = {config->domain, "localhost", "127.0.0.1", "::1", NULL, NULL};
    if (!g_strv_contains(names, address->host))
        names[G_N_ELEMENTS(names) - 2] = address->host;
    return ensure_storage_key(installation, error) && ensure_token_key(installation, error) &&
           ensure_credential_key(installation, error) &&
           copy_vault_token(installation, config, error) &&
           ensure_capability_key(installation, error) && ensure_link(installation, error) &&
           ensure_interception_authority(installation, error) &&
           ensure_public_authority(installation, names, error) &&
           write_bundle(installation, PUBLIC_AUTHORITY_FILE, AUTHORITY_BUNDLE_FILE, error) &&
           write_upstream_authorities(installation, config, error);
}
