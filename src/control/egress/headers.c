#include "control/egress/headers.h"

#include "base/error.h"
#include "base/sealed.h"
#include "control/egress/hidden.h"
#include "control/json.h"

#define PLACEHOLDER "${e2b."
#define REFERENCE PLACEHOLDER "secrets."
#define MAX_SERVICES 128
#define MAX_HEADERS 32
#define MAX_VALUE_SIZE (8 * KIB)

/* Appends `text`, with each reference replaced. */
static bool substitute(const char *text, HeadersLookup *lookup, void *data, Buffer *result,
                       GError **error)
{
    for (const char *start; (start = strstr(text, PLACEHOLDER));) {
        const char *end = strchr(start, '}');
        if (g_str_has_prefix(start, PLACEHOLDER "identity."))
            return fail(error, STATUS_UNSUPPORTED, "iam tokens are not supported");
        if (!g_str_has_prefix(start, REFERENCE) || !end || end == start + strlen(REFERENCE))
            return fail(error, STATUS_INVALID, "a placeholder must read " REFERENCE "NAME}");
        const char *given = start + strlen(REFERENCE);
        g_autofree char *name = g_ascii_strdown(given, end - given);
        const char *value = lookup(name, data, error);
        if (!value)
            return false;
        buffer_append(result, BYTES(text, (size_t)(start - text)));
        buffer_append(result, bytes_of_text(value));
        if (buffer_size(result) > HTTP_MAX_HEAD_SIZE)
            return fail(error, STATUS_FORBIDDEN, "it would be larger than a request's head may be");
        text = end + 1;
    }
    buffer_append(result, bytes_of_text(text));
    return true;
}

char *headers_expand(const char *tenant, const json_t *value, HeadersLookup *lookup, void *data,
                     GError **error)
{
    if (!json_is_string(value))
        return hidden_open(tenant, value, error);
    auto_secret_buffer Buffer text = {0};
    return substitute(json_string_value(value), lookup, data, &text, error)
               ? g_strndup((const char *)buffer_bytes(&text).data, buffer_size(&text))
               : NULL;
}

/* A credential may be made after the policy that names it. */
static const char *assume_present(const char *name, void *unused, GError **error)
{
    return "";
}

static json_t *read_value(const char *tenant, json_t *value, json_t *earlier, GError **error)
{
    const char *text = json_string_value(value);
    auto_buffer Buffer unused = {0};
    if (!text || strlen(text) > MAX_VALUE_SIZE || !service_fits_header(text))
        fail(error, STATUS_INVALID,
             "the value must be a string of up to 8 KiB, with no line break or control character");
    else if (!strstr(text, PLACEHOLDER))
        return hidden_seal(tenant, text, earlier, error);
    else if (substitute(text, assume_present, NULL, &unused, error))
        return json_incref(value);
    return NULL;
}

static bool read_service(const char *tenant, json_t *given, const json_t *earlier, json_t *stored,
                         GError **error)
{
    if (!json_is_object(given) || json_object_size(given) > MAX_HEADERS)
        return fail(error, STATUS_INVALID, "they must be an object with up to %d members",
                    MAX_HEADERS);
    const char *name;
    json_t *value;
    json_object_foreach (given, name, value) {
        if (!service_check_header(name, error))
            return false;
        json_t *read = read_value(tenant, value, json_object_get(earlier, name), error);
        if (!read)
            return fail_context(error, "%s", name);
        json_object_set_new(stored, name, read);
    }
    return true;
}

static bool read_services(const char *tenant, json_t *given, const json_t *earlier, json_t *stored,
                          GError **error)
{
    if (json_object_size(given) > MAX_SERVICES)
        return fail(error, STATUS_INVALID, "up to %d hosts may have headers", MAX_SERVICES);
    const char *host;
    json_t *headers;
    json_object_foreach (given, host, headers) {
        g_autofree char *service = service_normalise(host, error);
        if (!service)
            return fail_context(error, "a host with headers");
        if (json_object_get(stored, service))
            return fail(error, STATUS_INVALID, "the headers for %s are given twice", service);
        json_object_set_new(stored, service, json_object());
        if (!read_service(tenant, headers, json_object_get(earlier, service),
                          json_object_get(stored, service), error))
            return fail_context(error, "the headers for %s", service);
    }
    return true;
}

json_t *headers_read(const char *tenant, json_t *given, const json_t *earlier, GError **error)
{
    g_autoptr(json_t) stored = json_object();
    return read_services(tenant, given, earlier, stored, error) ? g_steal_pointer(&stored) : NULL;
}

json_t *headers_for(json_t *headers, const EgressTarget *target)
{
    unsigned closest = 0;
    const char *service;
    json_t *found = NULL, *set;
    json_object_foreach (headers, service, set) {
        unsigned closeness = service_closeness(service, target);
        if (closeness > closest) {
            closest = closeness;
            found = set;
        }
    }
    return found;
}
