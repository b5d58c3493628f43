#include "control/egress/credential.h"

#include "base/error.h"
#include "control/e2b/describe.h"
#include "control/egress/data_key.h"
#include "control/json.h"
#include "control/table.h"
#include "wire/egress_rules.h"

#define MAX_NAME_LENGTH 128
/* Of each of services, methods and paths. */
#define MAX_LIST_SIZE (2 * KIB)
/* Each gains a port in a gateway's policy, which must fit one message. */
#define MAX_SERVICES 128
#define MAX_TEXT_LENGTH 1024
#define MAX_METADATA_ENTRIES 32
#define MAX_METADATA_SIZE (8 * KIB)
#define MAX_REQUESTS_PER_MINUTE 1000000

const char *const credential_places[] = {"none", "header", "basic", "query", "field", NULL};

/* The members of `inject` that give `label` and `pattern`. */
static const struct {
    const char *label, *pattern;
} members[] = {
    [PLACE_HEADER] = {"name", "format"},
    [PLACE_BASIC] = {"username"},
    [PLACE_QUERY] = {"name"},
    [PLACE_FIELD] = {"name", "placeholder"},
};

Credential *credential_new(void)
{
    Credential *credential = g_new0(Credential, 1);
    credential->strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    return credential;
}

void credential_free(Credential *credential)
{
    g_string_chunk_free(credential->strings);
    g_free(credential);
}

static TextList keep_list(Credential *credential, const Buffer *list)
{
    Bytes bytes = buffer_bytes(list);
    return (TextList){g_string_chunk_insert_len(credential->strings, (const char *)bytes.data,
                                                (gssize)bytes.size),
                      bytes.size};
}

bool credential_set_name(Credential *credential, const char *name, GError **error)
{
    g_autofree char *lower = g_ascii_strdown(name, -1);
    size_t length = strspn(lower, G_CSET_a_2_z G_CSET_DIGITS "_-");
    if (length == 0 || length > MAX_NAME_LENGTH || lower[length] ||
        g_str_has_prefix(lower, CREDENTIAL_ID_PREFIX))
        return fail(error, STATUS_INVALID,
                    "name must be 1 to %d letters, digits, _ and -, and not start with %s",
                    MAX_NAME_LENGTH, CREDENTIAL_ID_PREFIX);
    credential->name = g_string_chunk_insert(credential->strings, lower);
    return true;
}

static bool read_requests(Credential *credential, const json_t *settings, GError **error)
{
    auto_buffer Buffer given = {0}, services = {0}, methods = {0}, paths = {0};
    if (!json_member_text_list(settings, "services", NULL, &given, error) ||
        !json_member_text_list(settings, "methods", g_ascii_strup, &methods, error) ||
        !json_member_text_list(settings, "paths", NULL, &paths, error))
        return false;
    if (MAX(buffer_size(&given), MAX(buffer_size(&methods), buffer_size(&paths))) > MAX_LIST_SIZE)
        return fail(error, STATUS_INVALID, "services, methods and paths may have 2 KiB each");
    if (text_list_count(text_list_of(&given)) > MAX_SERVICES)
        return fail(error, STATUS_INVALID, "a credential may have %d services", MAX_SERVICES);
    TEXT_LIST_FOREACH (text, text_list_of(&given)) {
        g_autofree char *service = service_normalise(text, error);
        if (!service)
            return fail_context(error, "services");
        text_list_add(&services, service);
    }
    credential->services = keep_list(credential, &services);
    credential->methods = keep_list(credential, &methods);
    credential->paths = keep_list(credential, &paths);
    return json_refuse_empty_arrays(settings, error) &&
           egress_rule_check(
               &(EgressRule){.methods = credential->methods, .paths = credential->paths}, error);
}

static bool check_place(const Credential *credential, GError **error)
{
    const char *label = credential->label, *pattern = credential->pattern;
    if (MAX(strlen(label), strlen(pattern)) > MAX_TEXT_LENGTH || !service_fits_header(label) ||
        !service_fits_header(pattern))
        return fail(error, STATUS_INVALID, "each member is one line of up to %d bytes",
                    MAX_TEXT_LENGTH);
    if (credential->place == PLACE_BASIC)
        return !strchr(label, ':') || fail(error, STATUS_INVALID, "a username cannot have a colon");
    if (!*label)
        return fail(error, STATUS_INVALID, "name is missing");
    if (credential->place == PLACE_HEADER)
        return service_check_header(label, error) &&
               (strstr(pattern, VALUE_MARK) ||
                fail(error, STATUS_INVALID, "format must contain " VALUE_MARK));
    return credential->place != PLACE_FIELD || (*pattern && credential->paths.size > 0) ||
           fail(error, STATUS_INVALID,
                "a field needs a placeholder, and paths that name the login request");
}

static bool read_place(Credential *credential, const json_t *inject, GError **error)
{
    uint32_t index = 0;
    if (!json_member_word(inject, "type", credential_places + 1, &index, error))
        return false;
    CredentialPlace place = credential->place = index + 1;
    bool bearer = place == PLACE_HEADER && !json_is_string(json_object_get(inject, "name"));
    g_autofree char *reference = g_strconcat("${e2b.secrets.", credential->name, "}", NULL);
    const char *label = bearer ? "Authorization" : "";
    const char *pattern = bearer                  ? "Bearer " VALUE_MARK
                          : place == PLACE_HEADER ? VALUE_MARK
                          : place == PLACE_FIELD  ? reference
                                                  : "";
    const char *known[] = {"type", members[place].label, members[place].pattern, NULL};
    if (!json_only_members(inject, known, error) ||
        !json_member_text(inject, known[1], &label, error) ||
        (known[2] && !json_member_text(inject, known[2], &pattern, error)))
        return false;
    credential->label = g_string_chunk_insert(credential->strings, label);
    credential->pattern = g_string_chunk_insert(credential->strings, pattern);
    return check_place(credential, error);
}

static bool read_metadata(Credential *credential, const json_t *settings, GError **error)
{
    auto_buffer Buffer list = {0};
    json_t *metadata = NULL, *value;
    const char *key;
    if (!json_member_text_map(settings, "metadata", &metadata, error))
        return false;
    json_object_foreach (metadata, key, value) {
        text_list_add(&list, key);
        text_list_add(&list, json_string_value(value));
    }
    credential->metadata = keep_list(credential, &list);
    size_t count = json_object_size(metadata);
    return (count <= MAX_METADATA_ENTRIES && buffer_size(&list) - 2 * count <= MAX_METADATA_SIZE) ||
           fail(error, STATUS_INVALID, "metadata may have %d entries and 8 KiB",
                MAX_METADATA_ENTRIES);
}

bool credential_set(Credential *credential, const json_t *settings, GError **error)
{
    static const char *const known[] = {"services",  "methods",           "paths",    "inject",
                                        "expiresAt", "requestsPerMinute", "metadata", NULL};
    json_t *inject = NULL;
    const char *expiry = NULL;
    credential->expires_ms = credential->requests_per_minute = 0;
    if (!json_only_members(settings, known, error) || !read_requests(credential, settings, error) ||
        !json_member_object(settings, "inject", &inject, error) ||
        !json_member_text(settings, "expiresAt", &expiry, error) ||
        !json_parse_time("expiresAt", expiry, &credential->expires_ms, error) ||
        !json_member_number(settings, "requestsPerMinute", 1, MAX_REQUESTS_PER_MINUTE,
                            &credential->requests_per_minute, error) ||
        !read_metadata(credential, settings, error))
        return false;
    if (credential->services.size > 0)
        return read_place(credential, inject, error) || fail_context(error, "inject");

    credential->place = PLACE_NONE;
    credential->label = credential->pattern = "";
    if (!*credential->tenant)
        return fail(error, STATUS_INVALID, "a credential of the installation needs services");
    return !inject || fail(error, STATUS_INVALID, "inject needs services");
}

static json_t *list_or_null(TextList list)
{
    json_t *array = list.size > 0 ? json_array() : json_null();
    TEXT_LIST_FOREACH (item, list)
        json_array_append_new(array, json_string(item));
    return array;
}

static json_t *describe_place(const Credential *credential)
{
    CredentialPlace place = credential->place;
    if (place == PLACE_NONE)
        return json_null();
    json_t *inject = json_pack("{s:s, s:s}", "type", credential_places[place], members[place].label,
                               credential->label);
    if (members[place].pattern)
        json_object_set_new(inject, members[place].pattern, json_string(credential->pattern));
    return inject;
}

json_t *credential_settings(const Credential *credential)
{
    int64_t rate = credential->requests_per_minute;
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "services",
                     list_or_null(credential->services), "methods",
                     list_or_null(credential->methods), "paths", list_or_null(credential->paths),
                     "inject", describe_place(credential), "expiresAt",
                     credential->expires_ms ? json_time(credential->expires_ms) : json_null(),
                     "requestsPerMinute", rate ? json_integer(rate) : json_null(), "metadata",
                     e2b_describe_map(credential->metadata));
}

bool credential_check_value(const Credential *credential, const char *value, GError **error)
{
    if (!*value || strlen(value) > MAX_SECRET_SIZE)
        return fail(error, STATUS_INVALID, "value must have from 1 byte to 32 KiB");
    return credential->place == PLACE_NONE || service_fits_header(value) ||
           fail(error, STATUS_INVALID,
                "value has a line break or another control character; was it read from a file?");
}

unsigned credential_closeness(const Credential *credential, const EgressTarget *target)
{
    unsigned closest = 0;
    TEXT_LIST_FOREACH (service, credential->services) {
        unsigned closeness = service_closeness(service, target);
        closest = MAX(closest, closeness);
    }
    return closest;
}

static bool has_method(const Credential *credential, const char *wanted)
{
    TEXT_LIST_FOREACH (method, credential->methods)
        if (g_str_equal(method, wanted))
            return true;
    return credential->methods.size == 0;
}

bool credential_covers(const Credential *credential, const EgressTarget *target)
{
    TEXT_LIST_FOREACH (method, target->overrides)
        if (!has_method(credential, method))
            return false;
    return has_method(credential, target->method) &&
           egress_path_allowed(credential->paths, target->path);
}
