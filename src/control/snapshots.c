#include "control/snapshots.h"

#include "base/error.h"
#include "control/lifecycle.h"
#include "control/nodes.h"
#include "control/steps.h"
#include "control/templates.h"

bool snapshots_take_of(Sandbox *sandbox, bool memory, SnapshotReason reason, SnapshotInfo *info,
                       GError **error)
{
    if (sandbox->state != STATE_RUNNING)
        return fail(error, STATUS_CONFLICT, "sandbox %s is %s; connect to it first",
                    sandbox->execution.sandbox, state_names[sandbox->state]);
    if (nodes_call(sandbox,
                   &(NodeCall){NODE_SNAPSHOT, &node_save_schema, &(NodeSave){memory, reason},
                               &snapshot_info_schema, info},
                   error))
        return true;
    if (error && error_status(*error) == STATUS_REFRESH_ROUTE)
        (*error)->code = STATUS_CONFLICT;
    return false;
}

static bool check_name(const char *tenant, const char *name, GError **error)
{
    if (!templates_check_name("snapshot's name", name, error))
        return false;
    return !(templates_find(tenant, name, &(Template){0}, NULL) ||
             templates_get(tenant, name, &(Template){0}, NULL)) ||
           fail(error, STATUS_CONFLICT, "a template has the name %s", name);
}

bool snapshots_take(const char *tenant, const char *id, bool memory, const char *name,
                    SnapshotInfo *info, GError **error)
{
    if (*name && !check_name(tenant, name, error))
        return false;
    g_autoptr(Sandbox) sandbox = lifecycle_hold(tenant, id, error);
    if (!sandbox || !snapshots_take_of(sandbox, memory, REASON_USER, info, error))
        return false;
    g_autofree char *message =
        g_strdup_printf("saved %s as %s", memory ? "its memory and disk" : "its disk", info->id);
    return store_add_snapshot(&(UserSnapshot){info->id, tenant, id, name, info->created_us},
                              error) &&
           steps_save(sandbox, "checkpointed", message, error) && store_sync(error);
}

GArray *snapshots_list(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get_even_killed(tenant, id, error);
    g_autoptr(GPtrArray) messages = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    if (!sandbox ||
        !nodes_call(sandbox, &(NodeCall){NODE_LIST_SNAPSHOTS, .messages = messages}, error))
        return NULL;

    g_autoptr(GArray) infos = g_array_new(FALSE, FALSE, sizeof(SnapshotInfo));
    for (unsigned i = 0; i < messages->len; i++) {
        SnapshotInfo info;
        if (!message_decode(&snapshot_info_schema, bytes_of_gbytes(messages->pdata[i]), &info) ||
            info.reason >= REASON_COUNT) {
            fail(error, STATUS_INTERNAL, "the node lists a snapshot that this release cannot read");
            return NULL;
        }
        g_array_append_val(infos, info);
    }
    return g_steal_pointer(&infos);
}

Sandbox *snapshots_find(const char *tenant, const char *name, char snapshot[NAME_SIZE],
                        GError **error)
{
    char owner[NAME_SIZE];
    if (!store_find_snapshot(tenant, name, snapshot, error))
        return NULL;
    if (!*snapshot && name_is_valid(name))
        g_strlcpy(snapshot, name, NAME_SIZE);
    Sandbox *sandbox =
        snapshot_owner(snapshot, owner) ? lifecycle_get_even_killed(tenant, owner, NULL) : NULL;
    if (!sandbox)
        fail(error, STATUS_NOT_FOUND, "snapshot %.200s was not found", name);
    return sandbox;
}

bool snapshots_delete(const char *tenant, const char *name, GError **error)
{
    NodeDelete request = {0};
    g_autoptr(Sandbox) owner = snapshots_find(tenant, name, request.snapshot, error);
    if (!owner)
        return false;
    LOCK_NAME(owner->execution.sandbox);
    g_autoptr(Sandbox) sandbox = store_get(owner->execution.sandbox, error);
    if (!sandbox)
        return false;
    if (sandbox->desired != STATE_DELETED && g_str_equal(sandbox->head, request.snapshot))
        return fail(error, STATUS_CONFLICT,
                    "sandbox %s is %s in this snapshot; resume or kill it first",
                    sandbox->execution.sandbox, state_names[sandbox->state]);

    /* The row goes last, so that whatever is left can be found and deleted again. */
    g_autoptr(GError) fault = NULL;
    bool deleted = nodes_call(
        sandbox, &(NodeCall){NODE_DELETE_SNAPSHOT, &node_delete_schema, &request}, &fault);
    if ((deleted || error_status(fault) == STATUS_NOT_FOUND) &&
        !store_remove_snapshot(request.snapshot, error))
        return false;
    if (!deleted)
        g_propagate_error(error, g_steal_pointer(&fault));
    return deleted;
}
