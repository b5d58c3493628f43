/* The operator's calls. Only root can reach their socket. */
#include "base/error.h"
#include "base/layout.h"
#include "control/api_call.h"
#include "control/key.h"
#include "control/nodes.h"

static void describe_node(const NodeView *node, void *data)
{
    ApiCall *call = data;
    const NodeInfo *info = &node->info;
    call->response = json_pack("{s:b, s:s, s:o, s:o, s:i, s:{s:i, s:i}}", "ready", node->ready,
                               "accel", info->accelerator, "progress", json_text(info->progress),
                               "error", json_text(info->error), "sandboxes", info->sandboxes,
                               "pool", "size", info->pool_size, "ready", info->pool_ready);
}

static bool get_status(ApiCall *call, GError **error)
{
    nodes_each(describe_node, call);
    return true;
}

static bool create_key(ApiCall *call, GError **error)
{
    const char *tenant = "";
    if (!json_member_text(call->body, "tenant", &tenant, error))
        return false;
    g_autofree char *key = key_create(tenant, error);
    if (key)
        call->response = json_pack("{s:s}", "key", key);
    return key != NULL;
}

static bool resize_pool(ApiCall *call, GError **error)
{
    int64_t size = 0;
    return json_member_number(call->body, "size", 0, 1024, &size, error) &&
           nodes_resize_pool(LOCAL_NODE_NAME, (uint32_t)size, error);
}

const Endpoint admin_endpoints[] = {
    {"GET", "/space/v1/status", get_status, 200, WAITS_ON_DATABASE},
    {"POST", "/space/v1/keys", create_key, 201, WAITS_ON_DATABASE},
    {"PUT", "/space/v1/pool", resize_pool, 204, WAITS_ON_NODE},
    {0},
};
