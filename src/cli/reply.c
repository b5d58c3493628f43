#include "cli/reply.h"

#include "base/error.h"

const char *reply_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static Status status_of(unsigned http_status)
{
    if (http_status == 404)
        return STATUS_NOT_FOUND;
    return http_status == 400 || http_status == 409 ? STATUS_CONFLICT : STATUS_UNAVAILABLE;
}

bool reply_is_refusal(const GError *error)
{
    return error_status(error) == STATUS_NOT_FOUND || error_status(error) == STATUS_CONFLICT;
}

json_t *reply_parse(unsigned http_status, Bytes body, GError **error)
{
    g_autoptr(json_t) reply =
        body.size > 0 ? json_loadb((const char *)body.data, body.size, 0, NULL) : json_null();
    if (reply && http_status / 100 == 2)
        return g_steal_pointer(&reply);

    const char *message = reply_text(reply, "message");
    fail(error, status_of(http_status), "%s (HTTP %u)", *message ? message : "unexpected reply",
         http_status);
    return NULL;
}
