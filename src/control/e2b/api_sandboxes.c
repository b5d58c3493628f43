/* E2B's calls that make, keep and end a sandbox. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/build/builtin.h"
#include "control/create.h"
#include "control/e2b/describe.h"
#include "control/e2b/network.h"
#include "control/e2b/options.h"
#include "control/lifecycle.h"

#define V1_TIMEOUT_SECONDS 15
#define V2_TIMEOUT_SECONDS 300
#define NO_DEFAULT (-1)
#define MAX_IDEMPOTENCY_KEY_LENGTH 255
/*
 * Together they pass the SDKs' usual timeout of 60 s. So a client either has room for another whole
 * wait, or shows our message rather than time out.
 */
#define BUILD_PATIENCE_US (50 * G_TIME_SPAN_SECOND)
#define BUILD_RETRY_SECONDS "15"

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
    if (!create_options_read(call->tenant, call->body, &options, error) ||
        !read_timeout(call, &options.wish.timeout_ms, error))
        return false;
    const char *key = http_header(call->head, "idempotency-key");
    if (key && strlen(key) > MAX_IDEMPOTENCY_KEY_LENGTH)
        return fail(error, STATUS_INVALID, "Idempotency-Key is longer than %d bytes",
                    MAX_IDEMPOTENCY_KEY_LENGTH);
    options.wish.idempotency_key = key ? key : "";

    if (!builtin_await(call->tenant, options.origin, BUILD_PATIENCE_US, NULL, error)) {
        call->retry_after = BUILD_RETRY_SECONDS;
        return false;
    }
    g_autoptr(Sandbox) sandbox =
        create_sandbox(&options.wish, options.origin, options.policy, error);
    if (!sandbox && error_status(*error) == STATUS_NOT_FOUND &&
        json_is_object(json_object_get(call->body, "mcp")))
        return fail_context(
            error,
            "the option mcp needs a template with an MCP gateway, and Space has none built in");
    if (!sandbox)
        return false;
    if (!key)
        api_note_created(call, sandbox->execution.sandbox);
    call->response = e2b_describe_access(sandbox);
    return true;
}

static bool get(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get(call->tenant, call->name, error);
    g_autoptr(json_t) network = sandbox ? network_of(sandbox, error) : NULL;
    if (!network)
        return false;
    call->response = e2b_describe_detail(sandbox);
    e2b_network_describe(network, call->response);
    return true;
}

static bool update_network(ApiCall *call, GError **error)
{
    g_autoptr(json_t) network =
        network_change(call->tenant, call->name, e2b_network_read, call->body, error);
    return network != NULL;
}

static bool connect_to(ApiCall *call, GError **error)
{
    int64_t timeout_ms;
    bool memory = true, woken;
    if (!json_only_members(call->body, (const char *[]){"timeout", "memory", NULL}, error) ||
        !read_timeout(call, &timeout_ms, error) ||
        !json_member_flag(call->body, "memory", &memory, error))
        return false;
    g_autoptr(Sandbox) sandbox =
        lifecycle_connect(call->tenant, call->name, timeout_ms, memory, &woken, error);
    if (!sandbox)
        return false;
    call->status = woken ? 201 : 200;
    call->response = e2b_describe_access(sandbox);
    return true;
}

static bool resume(ApiCall *call, GError **error)
{
    return connect_to(call, error) &&
           (call->status == 201 ||
            fail(error, STATUS_CONFLICT, "sandbox %s already runs", call->name));
}

static bool refresh(ApiCall *call, GError **error)
{
    int64_t timeout_ms;
    return read_seconds(call, "duration", V1_TIMEOUT_SECONDS, &timeout_ms, error) &&
           lifecycle_set_timeout(call->tenant, call->name, timeout_ms, true, error);
}

static bool set_timeout(ApiCall *call, GError **error)
{
    int64_t timeout_ms;
    return read_seconds(call, "timeout", NO_DEFAULT, &timeout_ms, error) &&
           lifecycle_set_timeout(call->tenant, call->name, timeout_ms, false, error);
}

static bool kill_sandbox(ApiCall *call, GError **error)
{
    return lifecycle_kill(call->tenant, call->name, error);
}

const Endpoint e2b_sandbox_endpoints[] = {
    {"POST", "/v2/sandboxes", create, 201, WAITS_ON_NODE},
    {"POST", "/sandboxes", create, 201, WAITS_ON_NODE},
    {"GET", "/sandboxes/*", get, 200, WAITS_ON_DATABASE},
    {"DELETE", "/sandboxes/*", kill_sandbox, 204, WAITS_ON_NODE},
    {"POST", "/v2/sandboxes/*/connect", connect_to, 200, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/connect", connect_to, 200, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/resume", resume, 201, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/refreshes", refresh, 204, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/timeout", set_timeout, 204, WAITS_ON_NODE},
    {"PUT", "/sandboxes/*/network", update_network, 204, WAITS_ON_NODE},
    {0},
};
