#include "cli/admin.h"

#include "base/error.h"
#include "base/layout.h"
#include "cli/reply.h"
#include "http/fetch.h"

#define TIMEOUT_MS 10000

static json_t *call(const Installation *installation, const char *method, const char *target,
                    const json_t *request, GError **error)
{
    /* The folder's own path may be too long for a socket address. */
    g_autofree char *socket = g_strdup_printf("/proc/self/fd/%d/" ADMIN_SOCKET, installation->fd);
    g_autoptr(HttpRemote) remote = http_remote_connect(socket, NULL, NULL);
    if (!remote) {
        fail(error, STATUS_UNAVAILABLE, "Space is not running in %s; start it with `space up`",
             installation->dir);
        return NULL;
    }

    const HttpHeader type = {"content-type", "application/json"};
    HttpHead head = {.method = method, .target = target, .headers = &type, .header_count = 1};
    g_autofree char *body = request ? json_dumps(request, JSON_COMPACT) : g_strdup("");
    g_autoptr(HttpResponse) response =
        http_fetch(remote, &head, bytes_of_text(body), TIMEOUT_MS, error);
    return response ? reply_parse(response->head->status, response->body, error) : NULL;
}

static unsigned count_at(const json_t *object, const char *key)
{
    return (unsigned)json_integer_value(json_object_get(object, key));
}

AdminStatus *admin_status(const Installation *installation, GError **error)
{
    g_autoptr(json_t) reply = call(installation, "GET", "/space/v1/status", NULL, error);
    if (!reply)
        return NULL;
    const json_t *pool = json_object_get(reply, "pool");
    AdminStatus status = {
        .ready = json_is_true(json_object_get(reply, "ready")),
        .progress = g_strdup(reply_text(reply, "progress")),
        .problem = g_strdup(reply_text(reply, "error")),
        .sandboxes = count_at(reply, "sandboxes"),
        .pool_size = count_at(pool, "size"),
        .pool_ready = count_at(pool, "ready"),
    };
    return g_memdup2(&status, sizeof status);
}

void admin_status_free(AdminStatus *status)
{
    g_free(status->progress);
    g_free(status->problem);
    g_free(status);
}

char *admin_create_key(const Installation *installation, const char *tenant, GError **error)
{
    g_autoptr(json_t) request = json_pack("{s:s}", "tenant", tenant);
    if (!request) {
        fail(error, STATUS_INVALID, "the tenant's name is not UTF-8 text");
        return NULL;
    }
    g_autoptr(json_t) reply = call(installation, "POST", "/space/v1/keys", request, error);
    if (!reply) {
        fail_context(error, "cannot create a key");
        return NULL;
    }
    return g_strdup(reply_text(reply, "key"));
}

bool admin_resize_pool(const Installation *installation, unsigned size, GError **error)
{
    g_autoptr(json_t) request = json_pack("{s:i}", "size", (int)size);
    g_autoptr(json_t) reply = call(installation, "PUT", "/space/v1/pool", request, error);
    return reply || fail_context(error, "cannot resize the pool");
}
