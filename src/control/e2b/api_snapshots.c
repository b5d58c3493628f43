/* E2B's calls that save and copy a sandbox. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/create.h"
#include "control/e2b/describe.h"
#include "control/e2b/error.h"
#include "control/e2b/options.h"
#include "control/e2b/page.h"
#include "control/lifecycle.h"
#include "control/snapshots.h"

#define FORK_TIMEOUT_SECONDS 15

static bool pause_sandbox(ApiCall *call, GError **error)
{
    bool memory = true;
    return json_only_members(call->body, (const char *[]){"memory", NULL}, error) &&
           json_member_flag(call->body, "memory", &memory, error) &&
           lifecycle_pause(call->tenant, call->name, memory, error);
}

static bool fork_sandbox(ApiCall *call, GError **error)
{
    int64_t count = 1, seconds = FORK_TIMEOUT_SECONDS;
    Child children[MAX_FORK_COUNT] = {0};
    if (!json_only_members(call->body, (const char *[]){"count", "timeout", NULL}, error) ||
        !json_member_number(call->body, "count", 1, MAX_FORK_COUNT, &count, error) ||
        !json_member_number(call->body, "timeout", 0, INT32_MAX, &seconds, error) ||
        !create_forks(call->tenant, call->name, seconds * 1000, children, (unsigned)count, error))
        return false;

    call->response = json_array();
    for (int64_t i = 0; i < count; i++) {
        g_autoptr(Sandbox) child = children[i].sandbox;
        g_autoptr(GError) fault = children[i].error;
        if (child)
            api_note_created(call, child->execution.sandbox);
        json_array_append_new(call->response,
                              child ? json_pack("{s:o}", "sandbox", e2b_describe_access(child))
                                    : json_pack("{s:{s:i, s:o}}", "error", "code",
                                                e2b_http_status(error_status(fault)), "message",
                                                json_text(fault->message)));
    }
    return true;
}

static json_t *describe_snapshot(const char *id, const char *name)
{
    return json_pack("{s:s, s:[s*]}", "snapshotID", id, "names", *name ? name : NULL);
}

static bool take_snapshot(ApiCall *call, GError **error)
{
    bool memory = true;
    const char *given = "";
    if (!json_only_members(call->body, (const char *[]){"memory", "name", NULL}, error) ||
        !json_member_flag(call->body, "memory", &memory, error) ||
        !json_member_text(call->body, "name", &given, error))
        return false;
    g_autofree char *name = e2b_untagged(given);
    SnapshotInfo info;
    if (!snapshots_take(call->tenant, call->name, memory, name, &info, error))
        return false;
    call->response = describe_snapshot(info.id, name);
    return true;
}

static bool add_snapshot(const UserSnapshot *snapshot, void *page)
{
    return page_add(page, snapshot->created_us, snapshot->id,
                    describe_snapshot(snapshot->id, snapshot->name));
}

static bool list_snapshots(ApiCall *call, GError **error)
{
    const char *sandbox = query_get(call->query, "sandboxID");
    const char *given = query_get(call->query, "name");
    g_autofree char *name = e2b_untagged(given ? given : "");
    g_auto(Page) page = {0};
    return page_begin(&page, call, error) &&
           store_list_snapshots(call->tenant, sandbox ? sandbox : "", name, page.after,
                                add_snapshot, &page, error);
}

const Endpoint e2b_snapshot_endpoints[] = {
    {"POST", "/sandboxes/*/pause", pause_sandbox, 204, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/fork", fork_sandbox, 201, WAITS_ON_NODE},
    {"POST", "/sandboxes/*/snapshots", take_snapshot, 201, WAITS_ON_NODE},
    {"GET", "/snapshots", list_snapshots, 200, WAITS_ON_DATABASE},
    {0},
};
