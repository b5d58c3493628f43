/* Space's own API: what E2B's lacks. docs/openapi.json describes it. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/lifecycle.h"
#include "control/snapshots.h"
#include "control/templates.h"

static const char *const kinds[] = {"disk", "full", NULL};

static json_t *name_or_null(const char *name)
{
    return *name ? json_string(name) : json_null();
}

/* Takes the sandbox, which may be NULL after a failure. */
static bool answer_sandbox(ApiCall *call, Sandbox *result)
{
    g_autoptr(Sandbox) sandbox = result;
    if (!sandbox)
        return false;
    call->response =
        json_pack("{s:s, s:s, s:o, s:I, s:o, s:o}", "id", sandbox->execution.sandbox, "state",
                  state_names[sandbox->state], "node",
                  name_or_null(sandbox->state == STATE_SUSPENDED ? "" : sandbox->execution.node),
                  "generation", (json_int_t)sandbox->execution.generation, "snapshot",
                  name_or_null(sandbox->head), "policy", policy_describe(&sandbox->policy));
    return true;
}

static bool get_sandbox(ApiCall *call, GError **error)
{
    return answer_sandbox(call, lifecycle_get(call->tenant, call->name, error));
}

static bool suspend(ApiCall *call, GError **error)
{
    return json_only_members(call->body, (const char *[]){NULL}, error) &&
           answer_sandbox(call, lifecycle_suspend(call->tenant, call->name, error));
}

static bool rollback(ApiCall *call, GError **error)
{
    const char *name = NULL;
    if (!json_only_members(call->body, (const char *[]){"snapshot", NULL}, error) ||
        !json_member_text(call->body, "snapshot", &name, error))
        return false;
    if (!name)
        return fail(error, STATUS_INVALID, "snapshot is missing");
    Sandbox *sandbox = lifecycle_rollback(call->tenant, call->name, name, error);
    g_autoptr(json_t) replaced = sandbox ? name_or_null(sandbox->outcome.kept) : NULL;
    return answer_sandbox(call, sandbox) &&
           json_object_set(call->response, "replaced", replaced) == 0;
}

static json_t *describe_snapshot(const SnapshotInfo *info)
{
    static const char *const reasons[REASON_COUNT] = {"rolling", "pause",    "fork",
                                                      "user",    "rollback", "recovery"};
    return json_pack("{s:s, s:s, s:s, s:o, s:I, s:o, s:I, s:I}", "id", info->id, "kind",
                     kinds[info->memory], "reason", reasons[info->reason], "parent",
                     name_or_null(info->parent), "generation", (json_int_t)info->generation,
                     "createdAt", json_time(info->created_us / 1000), "changedBytes",
                     (json_int_t)info->memory_bytes + (json_int_t)info->disk_bytes,
                     "frozenMicroseconds", (json_int_t)info->frozen_us);
}

static bool take_snapshot(ApiCall *call, GError **error)
{
    uint32_t memory = true;
    const char *name = "";
    SnapshotInfo info;
    if (!json_only_members(call->body, (const char *[]){"kind", "name", NULL}, error) ||
        !json_member_word(call->body, "kind", kinds, &memory, error) ||
        !json_member_text(call->body, "name", &name, error) ||
        !snapshots_take(call->tenant, call->name, memory, name, &info, error))
        return false;
    call->response = describe_snapshot(&info);
    return true;
}

static bool list_snapshots(ApiCall *call, GError **error)
{
    g_autoptr(GArray) infos = snapshots_list(call->tenant, call->name, error);
    if (!infos)
        return false;
    call->response = json_array();
    for (unsigned i = 0; i < infos->len; i++)
        json_array_append_new(call->response,
                              describe_snapshot(&g_array_index(infos, SnapshotInfo, i)));
    return true;
}

static bool delete_snapshot(ApiCall *call, GError **error)
{
    return snapshots_delete(call->tenant, call->name, error);
}

static void describe_event(const Event *event, void *events)
{
    json_array_append_new(events, json_pack("{s:s, s:o, s:I, s:o}", "type", event->type, "time",
                                            json_time(event->time_ms), "generation",
                                            (json_int_t)event->generation, "message",
                                            json_text(event->message)));
}

static bool list_events(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get_even_killed(call->tenant, call->name, error);
    call->response = json_array();
    return sandbox && store_list_events(call->name, describe_event, call->response, error);
}

static bool set_sandbox_policy(ApiCall *call, GError **error)
{
    return answer_sandbox(call, lifecycle_set_policy(call->tenant, call->name, call->body, error));
}

/* These serve a template, or with no name in the path, the tenant. */
static bool find_scope(const ApiCall *call, Template *template, GError **error)
{
    *template = (Template){0};
    return !*call->name || templates_find(call->tenant, call->name, template, error);
}

static bool get_settings(ApiCall *call, GError **error)
{
    Template template;
    if (!find_scope(call, &template, error))
        return false;
    call->response = policy_get_settings(call->tenant, template.id, error);
    return call->response != NULL;
}

static bool put_settings(ApiCall *call, GError **error)
{
    Template template;
    return find_scope(call, &template, error) &&
           policy_put_settings(call->tenant, template.id, call->body, error) &&
           get_settings(call, error);
}

const Endpoint space_endpoints[] = {
    {"GET", "/space/v1/sandboxes/*", get_sandbox, 200, WAITS_ON_DATABASE},
    {"GET", "/space/v1/sandboxes/*/events", list_events, 200, WAITS_ON_DATABASE},
    {"GET", "/space/v1/sandboxes/*/snapshots", list_snapshots, 200, WAITS_ON_NODE},
    {"POST", "/space/v1/sandboxes/*/snapshots", take_snapshot, 201, WAITS_ON_NODE},
    {"POST", "/space/v1/sandboxes/*/rollback", rollback, 200, WAITS_ON_NODE},
    {"POST", "/space/v1/sandboxes/*/suspend", suspend, 200, WAITS_ON_STORAGE},
    {"PATCH", "/space/v1/sandboxes/*/policy", set_sandbox_policy, 200, WAITS_ON_NODE},
    {"DELETE", "/space/v1/snapshots/*", delete_snapshot, 204, WAITS_ON_NODE},
    {"GET", "/space/v1/policy", get_settings, 200, WAITS_ON_DATABASE},
    {"PUT", "/space/v1/policy", put_settings, 200, WAITS_ON_NODE},
    {"GET", "/space/v1/templates/*/policy", get_settings, 200, WAITS_ON_NODE},
    {"PUT", "/space/v1/templates/*/policy", put_settings, 200, WAITS_ON_NODE},
    {0},
};
