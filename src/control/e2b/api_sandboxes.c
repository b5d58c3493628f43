/* E2B's calls that make, keep and end a sandbox. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/e2b/describe.h"
#include "control/e2b/options.h"
#include "control/lifecycle.h"
#include "control/scheduler.h"

#define V1_TIMEOUT_SECONDS 15
#define V2_TIMEOUT_SECONDS 300
#define NO_DEFAULT (-1)
#define MAX_IDEMPOTENCY_KEY_LENGTH 255

static bool read_seconds(const ApiCall *call, const char *key, int64_t seconds,
                         int64_t *milliseconds, GError **error)
{
    if (!json_member_number(call->body, key, 0, INT32_MAX, &seconds, error))
        return false;
    *milliseconds = seconds * 1000;
    return seconds != NO_DEFAULT || fail(error, STATUS_INVALID, "%s is missing", key);
}

static bool read_timeout(const ApiCall *call, int64_t *milliseconds, GError **error)
{
    bool v2 = g_str_has_prefix(call->query->path, "/v2/");
    return read_seconds(call, "timeout", v2 ? V2_TIMEOUT_SECONDS : V1_TIMEOUT_SECONDS, milliseconds,
                        error);
}

static bool create(ApiCall *call, GError **error)
{
    g_auto(CreateOptions) options = {0};
    int64_t timeout_ms;
    if (!create_options_read(call->body, &options, error) || !read_timeout(call, &timeout_ms, error))
        return false;
    const char *key = http_header(call->head, "idempotency-key");
    if (key && strlen(key) > MAX_IDEMPOTENCY_KEY_LENGTH)
        return fail(error, STATUS_INVALID, "Idempotency-Key is longer than %d bytes",
                    MAX_IDEMPOTENCY_KEY_LENGTH);
    options.wish.idempotency_key = key ? key : "";
    g_strlcpy(options.wish.tenant, call->tenant, NAME_SIZE);

    g_autoptr(Sandbox) sandbox = lifecycle_create(&options.wish, timeout_ms, error);
    if (!sandbox)
        return false;
    if (!key)
        g_strlcpy(call->orphan, sandbox->execution.sandbox, NAME_SIZE);
    call->response = e2b_describe_access(sandbox);
    return true;
}

static bool get(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get(call->tenant, call->name, error);
    if (sandbox)
        call->response = e2b_describe_detail(sandbox);
    return sandbox != NULL;
}

static bool connect_for(ApiCall *call, int64_t timeout_ms, GError **error)
{
    bool woken;
    g_autoptr(Sandbox) sandbox =
        lifecycle_connect(call->tenant, call->name, timeout_ms, &woken, error);
    if (sandbox && call->status != 204) {
        call->status = woken ? 201 : 200;
        call->response = e2b_describe_access(sandbox);
    }
    return sandbox != NULL;
}

static bool connect_to(ApiCall *call, GError **error)
{
    /* "memory" is about how a paused sandbox resumes. */
    static const char *const known[] = {"timeout", "memory", NULL};
    int64_t timeout_ms;
    return json_only_members(call->body, known, error) && read_timeout(call, &timeout_ms, error) &&
           connect_for(call, timeout_ms, error);
}

static bool refresh(ApiCall *call, GError **error)
{
    int64_t timeout_ms;
    return read_seconds(call, "duration", V1_TIMEOUT_SECONDS, &timeout_ms, error) &&
           connect_for(call, timeout_ms, error);
}

static bool set_timeout(ApiCall *call, GError **error)
{
    int64_t timeout_ms;
    return read_seconds(call, "timeout", NO_DEFAULT, &timeout_ms, error) &&
           lifecycle_set_timeout(call->tenant, call->name, timeout_ms, error);
}

static bool kill_sandbox(ApiCall *call, GError **error)
{
    return lifecycle_kill(call->tenant, call->name, error);
}

static bool find_template(ApiCall *call, GError **error)
{
    Placement placement;
    if (!scheduler_place(call->name, &placement, error))
        return false;
    call->response = json_pack("{s:s, s:b}", "templateID", call->name, "public", true);
    return true;
}

const Endpoint e2b_sandbox_endpoints[] = {
    {"POST", "/v2/sandboxes", create, 201, WAITS_ON_NODE},
    {"POST", "/sandboxes", create, 201, WAITS_ON_NODE},
    {"GET", "/sandboxes/*", get, 200, WAITS_ON_DATABASE},
    {"DELETE", "/sandboxes/*", kill_sandbox, 204, WAITS_ON_NODE},
    {"POST", "/v2/sandboxes/*/connect", connect_to, 200, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/connect", connect_to, 200, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/refreshes", refresh, 204, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/timeout", set_timeout, 204, WAITS_ON_NODE},
    {"GET", "/templates/aliases/*", find_template, 200, WAITS_ON_NODE},
    {0},
};
