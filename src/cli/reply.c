#include "cli/reply.h"

#include "base/error.h"

const char *reply_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

json_t *reply_parse(unsigned http_status, Bytes body, GError **error)
{
    g_autoptr(json_t) reply =
        body.size > 0 ? json_loadb((const char *)body.data, body.size, 0, NULL) : json_null();
    if (reply && http_status / 100 == 2)
        return g_steal_pointer(&reply);

    const char *message = reply_text(reply, "message");
    fail(error, http_status == 404 ? STATUS_NOT_FOUND : STATUS_UNAVAILABLE, "%s (HTTP %u)",
         *message ? message : "unexpected reply", http_status);
    return NULL;
}
