#include "node/lifecycle.h"

#include "base/error.h"
#include "node/catalog.h"
#include "node/layers.h"
#include "node/sandbox.h"
#include "node/save.h"
#include "node/start.h"
#include "node/suspend.h"
#include "node/versions.h"

typedef struct {
    const Execution *execution;
    const char *tenant;
    union {
        NodeStart start;
        NodeSave save;
        NodeDelete delete;
    };
    union {
        NodeOutcome outcome;
        SnapshotInfo snapshot;
    } reply;
    Answer *answer;
} Call;

static bool start(Call *call, GError **error)
{
    return start_execution(call->execution, call->tenant, &call->start, &call->reply.outcome,
                           error);
}

static bool snapshot(Call *call, GError **error)
{
    return save_snapshot(call->execution, &call->save, &call->reply.snapshot, error);
}

static bool pause_sandbox(Call *call, GError **error)
{
    return save_pause(call->execution, &call->save, &call->reply.snapshot, error);
}

static bool resume(Call *call, GError **error)
{
    return start_resume(call->execution, &call->start, error);
}

static bool configure(Call *call, GError **error)
{
    return sandbox_configure(call->execution, &call->start, error);
}

static bool suspend(Call *call, GError **error)
{
    return suspend_sandbox(call->execution, call->tenant, call->start.head, &call->reply.snapshot,
                           error);
}

static bool delete_sandbox(Call *call, GError **error)
{
    return sandbox_delete(call->execution, call->tenant, call->delete.keep_user_snapshots, error);
}

static bool list_snapshots(Call *call, GError **error)
{
    call->answer->snapshots = catalog_list(call->tenant, call->execution->sandbox, error);
    return call->answer->snapshots != NULL;
}

static bool delete_snapshot(Call *call, GError **error)
{
    return sandbox_delete_snapshot(call->execution, call->tenant, call->delete.snapshot, error);
}

static bool save_layer(Call *call, GError **error)
{
    return layers_save(call->execution, call->start.template, error);
}

static bool publish(Call *call, GError **error)
{
    return versions_publish(call->execution, call->tenant, call->start.template, error);
}

static bool find_layer(Call *call, GError **error)
{
    g_autoptr(Snapshot) layer = layers_open(call->execution->sandbox, error);
    return layer != NULL;
}

static bool remove_version(Call *call, GError **error)
{
    return versions_remove(call->tenant, call->execution->sandbox, error);
}

static const struct {
    bool (*serve)(Call *call, GError **error);
    const Schema *request, *reply;
} ops[] = {
    [NODE_START] = {start, &node_start_schema, &node_outcome_schema},
    [NODE_SNAPSHOT] = {snapshot, &node_save_schema, &snapshot_info_schema},
    [NODE_PAUSE] = {pause_sandbox, &node_save_schema, &snapshot_info_schema},
    [NODE_RESUME] = {resume, &node_start_schema},
    [NODE_CONFIGURE] = {configure, &node_start_schema},
    [NODE_SUSPEND] = {suspend, &node_start_schema, &snapshot_info_schema},
    [NODE_DELETE] = {delete_sandbox, &node_delete_schema},
    [NODE_LIST_SNAPSHOTS] = {list_snapshots},
    [NODE_DELETE_SNAPSHOT] = {delete_snapshot, &node_delete_schema},
    [NODE_SAVE_LAYER] = {save_layer, &node_start_schema},
    [NODE_PUBLISH] = {publish, &node_start_schema},
    [NODE_FIND_LAYER] = {find_layer},
    [NODE_REMOVE_VERSION] = {remove_version},
};

bool lifecycle_serve(NodeOp op, const Execution *execution, const NodeRequest *request,
                     Answer *answer, GError **error)
{
    Call call = {execution, request->tenant, .answer = answer};
    memset(&call.reply, 0, sizeof call.reply);
    if (op >= G_N_ELEMENTS(ops) || !ops[op].serve || !name_is_valid(request->tenant) ||
        (ops[op].request && !message_decode(ops[op].request, request->body, &call.start)))
        return fail(error, STATUS_UNSUPPORTED, "the node cannot read request %u", op);
    g_autoptr(GError) fault = NULL;
    if (!ops[op].serve(&call, &fault)) {
        /* The control plane would take a guest's lost connection for its own, and ask for ever. */
        Status status = error_status(fault);
        return fail(error, status == STATUS_DISCONNECTED ? STATUS_INTERNAL : status, "%s",
                    fault->message);
    }
    if (ops[op].reply)
        message_encode(ops[op].reply, &call.reply, &answer->reply);
    return true;
}

void answer_send(const Answer *answer, Stream *stream)
{
    for (unsigned i = 0; answer->snapshots && i < answer->snapshots->len; i++)
        stream_send_message(stream, NODE_TAG_SNAPSHOT, &snapshot_info_schema,
                            &g_array_index(answer->snapshots, SnapshotRecord, i).info);
    stream_close(stream, STATUS_OK, buffer_bytes(&answer->reply));
}

void answer_clear(Answer *answer)
{
    buffer_clear(&answer->reply);
    g_clear_pointer(&answer->snapshots, g_array_unref);
}
