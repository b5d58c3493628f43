#include "control/image/reference.h"

#include "base/error.h"
#include "control/image/digest.h"

#define MAX_NAME_LENGTH 255
#define HOST_PATTERN "^([a-z0-9]([a-z0-9.-]*[a-z0-9])?|\\[[0-9a-f:]+\\])(:[0-9]{1,5})?\\z"
#define NAME_PATTERN "^[a-z0-9]++(([./]|__?|-++)[a-z0-9]++)*\\z"
#define TAG_PATTERN "^\\w[\\w.-]{0,127}\\z"

static const char *const hub_names[] = {"docker.io", "index.docker.io", "registry-1.docker.io",
                                        NULL};

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW, 0);
}

/* Ends the text before `separator`, and returns what follows it. NULL if that is. */
static char *cut_at(char *separator)
{
    if (!separator)
        return NULL;
    *separator = '\0';
    return separator + 1;
}

static bool starts_with_host(const char *name)
{
    size_t length = strcspn(name, "/");
    return name[length] && (strcspn(name, ".:") < length || g_str_has_prefix(name, "localhost/"));
}

bool reference_parse(const char *text, const char *default_registry, Reference *reference,
                     GError **error)
{
    g_autofree char *copy = g_strstrip(g_strdup(text));
    if (strstr(copy, "://"))
        return fail(error, STATUS_INVALID, "a reference has no scheme: write HOST/NAME:TAG");
    const char *digest = cut_at(strchr(copy, '@'));
    char *name = starts_with_host(copy) ? cut_at(strchr(copy, '/')) : copy;
    const char *tag = cut_at(strrchr(name, ':'));
    g_autofree char *host = g_ascii_strdown(name == copy ? hub_names[0] : copy, -1);

    if (strlen(host) > MAX_NAME_LENGTH || !matches(HOST_PATTERN, host))
        return fail(error, STATUS_INVALID, "its registry must be HOST or HOST:PORT");
    if (strlen(name) > MAX_NAME_LENGTH || !matches(NAME_PATTERN, name))
        return fail(error, STATUS_INVALID,
                    "its name must be up to %d lower-case letters and digits, with . _ - or / "
                    "between them",
                    MAX_NAME_LENGTH);
    if (tag && !matches(TAG_PATTERN, tag))
        return fail(
            error, STATUS_INVALID,
            "its tag must be 1 to 128 letters, digits, _ . or -, and not start with . or -");
    if (digest && !digest_check_form(digest, error))
        return false;

    bool hub = g_strv_contains(hub_names, host);
    *reference = (Reference){g_ascii_strdown(hub ? default_registry : host, -1),
                             g_strconcat(hub && !strchr(name, '/') ? "library/" : "", name, NULL),
                             g_strdup(digest ? digest
                                      : tag  ? tag
                                             : "latest"),
                             digest != NULL};
    return true;
}

void reference_clear(Reference *reference)
{
    g_free(reference->registry);
    g_free(reference->repository);
    g_free(reference->version);
}
