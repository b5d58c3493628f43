#include "control/egress/hidden.h"

#include "base/error.h"
#include "control/egress/data_key.h"

#define LABEL "network policy"

json_t *hidden_seal(const char *tenant, const char *text, json_t *earlier, GError **error)
{
    if (g_str_equal(text, HIDDEN)) {
        if (!earlier)
            fail(error, STATUS_INVALID, HIDDEN " keeps the present value, and there is none");
        return json_incref(earlier);
    }
    auto_buffer Buffer sealed = {0};
    if (!data_key_seal(tenant, LABEL, text, &sealed, error))
        return NULL;
    g_autofree char *encoded = g_base64_encode(sealed.memory, buffer_size(&sealed));
    return json_pack("{s:s}", "sealed", encoded);
}

char *hidden_open(const char *tenant, const json_t *value, GError **error)
{
    if (json_is_string(value))
        return g_strdup(json_string_value(value));
    size_t size;
    g_autofree uint8_t *sealed =
        g_base64_decode(json_string_value(json_object_get(value, "sealed")), &size);
    return data_key_open(tenant, LABEL, BYTES(sealed, size), error);
}

void hidden_redact(json_t *object)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (json_is_object(json_object_iter_value(at)))
            json_object_iter_set_new(object, at, json_string(HIDDEN));
}
