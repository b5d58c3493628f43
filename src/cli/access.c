#include "cli/access.h"

#include "base/error.h"
#include "base/layout.h"
#include "cli/address.h"

void access_free(Access *access)
{
    g_free(access->api_url);
    g_free(access->sandbox_url);
    g_free(access->key);
    g_free(access->domain);
    g_free(access->authority_file);
    g_free(access);
}

/* A host that both leads to the listener and, under TLS, stands in its certificate. */
static const char *url_host(const Config *config, const Address *address, bool tls)
{
    if (tls && *config->certificate)
        return config->domain;
    if (!address->wildcard)
        return address->host;
    /* Not every resolver knows the names under localhost. */
    return g_str_has_suffix(config->domain, ".localhost") ? "localhost" : config->domain;
}

static char *read_key(const Installation *installation, GError **error)
{
    g_autofree char *path = installation_path(installation, API_KEY_FILE);
    g_autoptr(GError) problem = NULL;
    char *key;
    if (g_file_get_contents(path, &key, NULL, &problem))
        return g_strstrip(key);
    if (g_error_matches(problem, G_FILE_ERROR, G_FILE_ERROR_ACCES))
        fail(error, STATUS_FORBIDDEN, "only root can read the API key in %s; use sudo", path);
    else
        fail(error, STATUS_NOT_FOUND, "%s; `space up` makes the key", problem->message);
    return NULL;
}

Access *access_from_installation(const Installation *installation, bool tls, GError **error)
{
    Address address;
    g_autoptr(Config) config = installation_config(installation->dir, error);
    g_autoptr(Access) access = g_new0(Access, 1);
    if (!config || !address_parse(&address, installation->listen, error))
        return NULL;
    access->key = read_key(installation, error);
    if (!access->key)
        return NULL;

    tls = tls || !address.loopback;
    access->api_url =
        g_uri_join(G_URI_FLAGS_NONE, tls ? "https" : "http", NULL, url_host(config, &address, tls),
                   (int)address.port, "", NULL, NULL);
    access->sandbox_url = g_strdup(access->api_url);
    access->domain = g_strdup_printf("%s:%u", config->domain, address.port);
    if (!*config->certificate)
        access->authority_file = installation_path(installation, AUTHORITY_BUNDLE_FILE);
    return g_steal_pointer(&access);
}

Access *access_from_dir(const char *dir, bool tls, GError **error)
{
    g_autoptr(Installation) installation = installation_open(dir, error);
    return installation ? access_from_installation(installation, tls, error) : NULL;
}

static const char *variable(const char *name, const char *fallback)
{
    const char *value = g_getenv(name);
    return value && *value ? value : fallback;
}

Access *access_from_environment(void)
{
    const char *url = variable("E2B_API_URL", NULL);
    const char *key = variable("E2B_API_KEY", NULL);
    if (!url || !key)
        return NULL;
    Access access = {
        .api_url = g_strdup(url),
        .sandbox_url = g_strdup(variable("E2B_SANDBOX_URL", url)),
        .key = g_strdup(key),
        .authority_file = g_strdup(variable("SSL_CERT_FILE", NULL)),
    };
    return g_memdup2(&access, sizeof access);
}
