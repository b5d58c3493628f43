#include "control/e2b/protojson.h"

#include <math.h>
#include <openssl/evp.h>

#include "base/error.h"

const char *protojson_key(const json_t *object, const char *camel_case, const char *snake_case)
{
    return json_object_get(object, snake_case) ? snake_case : camel_case;
}

static double number_of(const json_t *value)
{
    if (!json_is_string(value))
        return json_is_number(value) ? json_number_value(value) : NAN;
    g_autoptr(json_t) quoted = json_loads(json_string_value(value), JSON_DECODE_ANY, NULL);
    return json_is_number(quoted) ? json_number_value(quoted) : NAN;
}

bool protojson_member_uint32(const json_t *object, const char *key, uint32_t maximum,
                             uint32_t *value, GError **error)
{
    const json_t *member = json_object_get(object, key);
    if (!member || json_is_null(member))
        return true;
    double number = number_of(member);
    if (!(number >= 0 && number <= maximum) || number != (uint32_t)number)
        return fail(error, STATUS_INVALID, "%s must be a whole number from 0 to %u", key, maximum);
    *value = (uint32_t)number;
    return true;
}

bool protojson_decode_bytes(Bytes text, Buffer *bytes)
{
    for (int i = 0; i < 2 && text.size > 0 && text.data[text.size - 1] == '='; i++)
        text.size--;
    if (text.size % 4 == 1)
        return false;

    /* GLib reads only the standard, padded form, and skips what it does not know. */
    char *standard = (char *)buffer_reserve(bytes, text.size + 3);
    size_t size = 0;
    for (; size < text.size; size++) {
        uint8_t c = text.data[size];
        if (c == '-' || c == '_')
            c = c == '-' ? '+' : '/';
        if (!g_ascii_isalnum(c) && c != '+' && c != '/')
            return false;
        standard[size] = (char)c;
    }
    while (size % 4)
        standard[size++] = '=';
    int state = 0;
    unsigned saved = 0;
    buffer_commit(bytes, g_base64_decode_step(standard, size, (guchar *)standard, &state, &saved));
    return true;
}

void protojson_encode_bytes(Bytes bytes, Buffer *text)
{
    uint8_t *space = buffer_reserve(text, (bytes.size + 2) / 3 * 4 + 1);
    buffer_commit(text, (size_t)EVP_EncodeBlock(space, bytes.data, (int)bytes.size));
}
