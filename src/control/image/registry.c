/* The client of OCI's distribution API. */
#include "base/error.h"
#include "control/control.h"
#include "control/image/download.h"
#include "control/image/origin.h"
#include "control/image/reference.h"

#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                           \
    "application/vnd.docker.distribution.manifest.v2+json"

#define HTTP_OK 200
#define HTTP_UNAUTHORIZED 401
#define HTTP_FORBIDDEN 403
#define HTTP_NOT_FOUND 404
#define HTTP_TOO_MANY_REQUESTS 429
#define FIRST_SERVER_ERROR 500
#define MAX_ATTEMPTS 3

typedef struct {
    Origin origin;
    Reference reference;
    Download *download;
    char *basic;         /* the login as a header, unless there is none */
    char *authorization; /* what the registry last asked for */
} Registry;

static void registry_free(Origin *origin)
{
    Registry *registry = (Registry *)origin;
    json_decref(origin->top);
    reference_clear(&registry->reference);
    download_free(registry->download);
    g_free(registry->basic);
    g_free(registry->authorization);
    g_free(registry);
}

/* Only the protocol's own words are shown: other servers' pages are none of the tenant's business.
 */
static bool fail_response(Registry *registry, unsigned status, GError **error)
{
    g_autoptr(json_t) body = origin_read_json(download_body(registry->download), NULL, NULL, NULL);
    const char *message = json_string_value(
        json_object_get(json_array_get(json_object_get(body, "errors"), 0), "message"));
    g_autofree char *answer = g_strdup_printf("%s answers %u%s%.300s", registry->reference.registry,
                                              status, message ? ", " : "", message ? message : "");

    if (status == HTTP_UNAUTHORIZED || status == HTTP_FORBIDDEN)
        return fail(error, STATUS_FORBIDDEN, "it does not exist, or %s (%s)",
                    registry->basic ? "the credentials are wrong" : "needs credentials", answer);
    if (status == HTTP_NOT_FOUND)
        return fail(error, STATUS_NOT_FOUND, "it was not found (%s)", answer);
    if (status == HTTP_TOO_MANY_REQUESTS)
        return fail(error, STATUS_UNAVAILABLE, "the limit on pulls is reached (%s)", answer);
    return fail(error, STATUS_UNAVAILABLE, "%s", answer);
}

static char *parameter_of(const char *challenge, const char *name)
{
    g_autofree char *pattern = g_strdup_printf("[ ,]%s *= *(?|\"([^\"]*)\"|([^ ,\"]+))", name);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_CASELESS | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    return g_regex_match(regex, challenge, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
}

static char *token_url(const Registry *registry, const char *challenge)
{
    g_autofree char *realm = parameter_of(challenge, "realm");
    g_autofree char *service = parameter_of(challenge, "service");
    g_autofree char *scope = parameter_of(challenge, "scope");
    GString *url = g_string_new(realm);
    g_string_append(url, strchr(url->str, '?') ? "&scope=" : "?scope=");
    if (scope)
        g_string_append_uri_escaped(url, scope, NULL, FALSE);
    else
        g_string_append_printf(url, "repository:%s:pull", registry->reference.repository);
    if (service)
        g_string_append_uri_escaped(g_string_append(url, "&service="), service, NULL, FALSE);
    return g_string_free(url, FALSE);
}

static char *fetch_token(Registry *registry, const char *challenge, GError **error)
{
    g_autofree char *url = token_url(registry, challenge);
    unsigned status = download_get(registry->download, url, NULL, registry->basic, error);
    if (status != HTTP_OK) {
        if (status)
            fail_response(registry, status, error);
        return NULL;
    }
    g_autoptr(json_t) body = origin_read_json(download_body(registry->download), NULL, NULL, NULL);
    const char *token = json_string_value(json_object_get(body, "token"));
    token = token && *token ? token : json_string_value(json_object_get(body, "access_token"));
    if (token && g_regex_match_simple("^[!-~]+\\z", token, G_REGEX_RAW, 0))
        return g_strconcat("Bearer ", token, NULL);
    fail(error, STATUS_UNAVAILABLE, "the registry's token service gives no token");
    return NULL;
}

static bool has_scheme(const char *challenge, const char *scheme)
{
    return g_ascii_strncasecmp(challenge, scheme, strlen(scheme)) == 0;
}

/* Returns the header that answers the response's challenge. */
static char *authenticate(Registry *registry, GError **error)
{
    const char *challenge;
    for (size_t i = 0; (challenge = download_challenge(registry->download, i)); i++) {
        if (has_scheme(challenge, "Bearer "))
            return fetch_token(registry, challenge, error);
        if (has_scheme(challenge, "Basic") && registry->basic)
            return g_strdup(registry->basic);
    }
    fail_response(registry, HTTP_UNAUTHORIZED, error);
    return NULL;
}

/* A token can expire between two layers, so any request may be challenged. */
static bool get(Registry *registry, bool manifest, const char *name, GError **error)
{
    const Reference *reference = &registry->reference;
    g_autofree char *url = g_strdup_printf(
        "%s://%s/v2/%s/%s/%s",
        download_is_plain(control.config, reference->registry) ? "http" : "https",
        reference->registry, reference->repository, manifest ? "manifests" : "blobs", name);
    bool authenticated = false;
    for (unsigned attempt = 1;;) {
        unsigned status = download_get(registry->download, url, manifest ? MANIFEST_TYPES : NULL,
                                       registry->authorization, error);
        if (status == HTTP_UNAUTHORIZED && !authenticated) {
            g_free(registry->authorization);
            if (!(registry->authorization = authenticate(registry, error)))
                return false;
            authenticated = true;
        } else if (status >= FIRST_SERVER_ERROR && attempt < MAX_ATTEMPTS) {
            g_usleep(attempt++ * G_TIME_SPAN_SECOND / 2);
        } else {
            return status == HTTP_OK || (status && fail_response(registry, status, error));
        }
    }
}

static bool open_part(Origin *origin, const Descriptor *part, Source *source, GError **error)
{
    Registry *registry = (Registry *)origin;
    if (!part->digest)
        return fail(error, STATUS_INVALID, "the manifest lists a part with no digest");
    *source = download_body(registry->download);
    return get(registry, part->manifest, part->digest, error);
}

static char *basic_header(const RegistryLogin *login)
{
    g_autofree char *pair = g_strconcat(login->user, ":", login->password, NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));
    return g_strconcat("Basic ", encoded, NULL);
}

static bool read_top(Registry *registry, GError **error)
{
    const Reference *reference = &registry->reference;
    if (!get(registry, true, reference->version, error))
        return false;
    registry->origin.top =
        origin_read_json(download_body(registry->download),
                         reference->pinned ? reference->version : NULL, NULL, error);
    return registry->origin.top || fail_context(error, "its manifest");
}

Origin *registry_open(const char *reference, const RegistryLogin *login,
                      const atomic_bool *abandoned, GError **error)
{
    Registry *registry = g_new(Registry, 1);
    *registry = (Registry){{NULL, open_part, registry_free},
                           .download = download_new(control.config, abandoned),
                           .basic = login && login->user ? basic_header(login) : NULL};
    if (reference_parse(reference, control.config->default_registry, &registry->reference, error) &&
        read_top(registry, error))
        return &registry->origin;
    registry_free(&registry->origin);
    return NULL;
}
