#include "control/json.h"

#include "base/error.h"
#include "wire/message.h"

/* The kernel's limit for one argument or variable, with its NUL. */
#define MAX_VARIABLE_SIZE (128 * KIB)

json_t *json_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string_nocheck(valid);
}

json_t *json_time(int64_t milliseconds)
{
    /* RFC 3339 has no year past 9999, and a guest may report any time. */
    milliseconds = CLAMP(milliseconds, 0, INT64_C(253402300799999));
    g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(milliseconds / 1000);
    g_autofree char *seconds = g_date_time_format(time, "%FT%T");
    return json_sprintf("%s.%03dZ", seconds, (int)(milliseconds % 1000));
}

json_t *json_parse_object(Bytes body, GError **error)
{
    if (body.size == 0)
        return json_object();
    json_error_t fault;
    g_autoptr(json_t) value = json_loadb((const char *)body.data, body.size, 0, &fault);
    /* Jansson quotes the text at the fault, which may be a secret. */
    char *quotation = value ? NULL : strstr(fault.text, " near '");
    if (quotation)
        *quotation = '\0';
    if (!value && json_error_code(&fault) == json_error_null_character)
        fail(error, STATUS_INVALID, "a string in the body holds a NUL character");
    else if (!value)
        fail(error, STATUS_INVALID, "the body is not valid JSON: %s (byte %d)", fault.text,
             fault.position);
    else if (!json_is_object(value))
        fail(error, STATUS_INVALID, "the body must be a JSON object");
    else
        return g_steal_pointer(&value);
    return NULL;
}

static int append_piece(const char *piece, size_t size, void *buffer)
{
    buffer_append(buffer, BYTES(piece, size));
    return 0;
}

void json_append(const json_t *value, Buffer *buffer)
{
    json_dump_callback(value, append_piece, buffer, JSON_COMPACT | JSON_ENCODE_ANY);
}

void json_respond(HttpExchange *exchange, unsigned status, const json_t *value,
                  const HttpHeader *extra)
{
    auto_buffer Buffer body = {0};
    HttpHeader headers[3];
    size_t count = 0;
    if (value) {
        json_append(value, &body);
        headers[count++] = (HttpHeader){"content-type", JSON_CONTENT_TYPE};
        headers[count++] = (HttpHeader){"x-content-type-options", "nosniff"};
    }
    if (extra)
        headers[count++] = *extra;

    http_send_head(exchange, &(HttpHead){.status = status,
                                         .headers = headers,
                                         .header_count = count,
                                         .length = (int64_t)buffer_size(&body)});
    http_send_body(exchange, buffer_bytes(&body));
    http_send_end(exchange);
    http_exchange_release(exchange);
}

/* Leaves `*member` alone if it is absent or null. JSON_TRUE stands for both booleans. */
static bool get_member(const json_t *object, const char *key, json_type type, const char *type_name,
                       json_t **member, GError **error)
{
    json_t *found = json_object_get(object, key);
    if (!found || json_is_null(found))
        return true;
    if (type != (json_is_boolean(found) ? JSON_TRUE : json_typeof(found)))
        return fail(error, STATUS_INVALID, "%s must be %s", key, type_name);
    *member = found;
    return true;
}

bool json_member_text(const json_t *object, const char *key, const char **value, GError **error)
{
    json_t *member = NULL;
    if (!get_member(object, key, JSON_STRING, "a string", &member, error))
        return false;
    if (member)
        *value = json_string_value(member);
    return true;
}

bool json_member_flag(const json_t *object, const char *key, bool *value, GError **error)
{
    json_t *member = NULL;
    if (!get_member(object, key, JSON_TRUE, "true or false", &member, error))
        return false;
    if (member)
        *value = json_is_true(member);
    return true;
}

bool json_member_number(const json_t *object, const char *key, int64_t minimum, int64_t maximum,
                        int64_t *value, GError **error)
{
    json_t *member = NULL;
    if (!get_member(object, key, JSON_INTEGER, "a whole number", &member, error))
        return false;
    if (!member)
        return true;
    if (json_integer_value(member) < minimum || json_integer_value(member) > maximum)
        return fail(error, STATUS_INVALID,
                    "%s must be from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT, key, minimum,
                    maximum);
    *value = json_integer_value(member);
    return true;
}

bool json_find_word(const char *key, const char *text, const char *const *words, uint32_t *value,
                    GError **error)
{
    if (!text)
        return true;
    for (uint32_t index = 0; words[index]; index++) {
        if (g_str_equal(words[index], text)) {
            *value = index;
            return true;
        }
    }
    g_autofree char *choices = g_strjoinv(", ", (char **)words);
    return fail(error, STATUS_INVALID, "%s must be one of: %s", key, choices);
}

bool json_member_word(const json_t *object, const char *key, const char *const *words,
                      uint32_t *value, GError **error)
{
    const char *text = NULL;
    return json_member_text(object, key, &text, error) &&
           json_find_word(key, text, words, value, error);
}

bool json_member_object(const json_t *object, const char *key, json_t **value, GError **error)
{
    return get_member(object, key, JSON_OBJECT, "an object", value, error);
}

bool json_member_array(const json_t *object, const char *key, json_t **value, GError **error)
{
    return get_member(object, key, JSON_ARRAY, "an array", value, error);
}

bool json_member_text_list(const json_t *object, const char *key,
                           char *(*convert)(const char *text, gssize length), Buffer *list,
                           GError **error)
{
    json_t *array = NULL, *item;
    size_t index;
    if (!json_member_array(object, key, &array, error))
        return false;
    json_array_foreach (array, index, item) {
        if (!json_is_string(item))
            return fail(error, STATUS_INVALID, "%s[%zu] must be a string", key, index);
        g_autofree char *converted = convert ? convert(json_string_value(item), -1) : NULL;
        text_list_add(list, converted ? converted : json_string_value(item));
    }
    return true;
}

bool json_member_text_map(const json_t *object, const char *key, json_t **value, GError **error)
{
    if (!json_member_object(object, key, value, error))
        return false;
    const char *name;
    json_t *item;
    json_object_foreach (*value, name, item)
        if (!json_is_string(item))
            return fail(error, STATUS_INVALID, "%s.%s must be a string", key, name);
    return true;
}

bool json_member_environment(const json_t *object, const char *key, Buffer *list, GError **error)
{
    json_t *variables = NULL, *value;
    const char *name;
    if (!json_member_text_map(object, key, &variables, error))
        return false;
    json_object_foreach (variables, name, value) {
        if (!*name || strchr(name, '='))
            return fail(error, STATUS_INVALID, "%s: \"%s\" is no name for a variable", key, name);
        g_autofree char *variable = g_strconcat(name, "=", json_string_value(value), NULL);
        if (strlen(variable) >= MAX_VARIABLE_SIZE)
            return fail(error, STATUS_INVALID, "%s.%s is longer than Linux allows, 128 KiB", key,
                        name);
        text_list_add(list, variable);
    }
    return true;
}

bool json_parse_time(const char *key, const char *text, int64_t *milliseconds, GError **error)
{
    if (!text)
        return true;
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text, NULL);
    if (!time)
        return fail(error, STATUS_INVALID, "%s must be a time such as 2030-01-31T12:00:00Z", key);
    /* To its callers 0 is no time at all. */
    *milliseconds =
        MAX(1, g_date_time_to_unix(time) * 1000 + (g_date_time_get_microsecond(time) + 500) / 1000);
    return true;
}

bool json_refuse_empty_arrays(const json_t *object, GError **error)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (json_is_array(value) && json_array_size(value) == 0)
            return fail(error, STATUS_INVALID, "%s is empty; leave it out instead", key);
    return true;
}

bool json_only_members(const json_t *object, const char *const *known, GError **error)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)object, key, value)
        if (!json_is_null(value) && !g_strv_contains(known, key))
            return fail(error, STATUS_UNSUPPORTED, "the option %s is not supported", key);
    return true;
}
