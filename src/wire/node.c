#include "wire/node.h"

#include "base/error.h"

DEFINE_SCHEMA(node_request_schema, NodeRequest, FIELD(NodeRequest, sandbox),
              FIELD(NodeRequest, capability), FIELD(NodeRequest, guest_op),
              FIELD(NodeRequest, protocol), FIELD(NodeRequest, body), FIELD(NodeRequest, tenant));

DEFINE_SCHEMA(node_start_schema, NodeStart, FIELD(NodeStart, template), FIELD(NodeStart, snapshot),
              FIELD(NodeStart, boot), FIELD(NodeStart, rollback), FIELD(NodeStart, head),
              FIELD(NodeStart, copies), RESOURCES_FIELDS(NodeStart, resources),
              SCHEDULE_FIELDS(NodeStart, schedule), FIELD(NodeStart, environment),
              FIELD(NodeStart, egress), FIELD(NodeStart, user), FIELD(NodeStart, directory),
              FIELD(NodeStart, start_command), FIELD(NodeStart, ready_command),
              FIELD(NodeStart, mounts));

DEFINE_SCHEMA(node_outcome_schema, NodeOutcome, FIELD(NodeOutcome, booted),
              FIELD(NodeOutcome, kept), FIELD(NodeOutcome, memory_ms));

DEFINE_SCHEMA(node_save_schema, NodeSave, FIELD(NodeSave, memory), FIELD(NodeSave, reason),
              FIELD(NodeSave, only_if_idle));

DEFINE_SCHEMA(node_delete_schema, NodeDelete, FIELD(NodeDelete, snapshot),
              FIELD(NodeDelete, keep_user_snapshots));

DEFINE_SCHEMA(snapshot_info_schema, SnapshotInfo, SNAPSHOT_INFO_FIELDS(SnapshotInfo, ));

DEFINE_SCHEMA(node_info_schema, NodeInfo, FIELD(NodeInfo, substrate), FIELD(NodeInfo, accelerator),
              FIELD(NodeInfo, progress), FIELD(NodeInfo, error), FIELD(NodeInfo, sandboxes),
              FIELD(NodeInfo, free_memory_mib), FIELD(NodeInfo, pool_size),
              FIELD(NodeInfo, pool_ready));

DEFINE_SCHEMA(node_pool_schema, NodePool, FIELD(NodePool, size));

DEFINE_SCHEMA(node_template_schema, NodeTemplate, FIELD(NodeTemplate, name),
              RESOURCES_FIELDS(NodeTemplate, resources), FIELD(NodeTemplate, version));

DEFINE_SCHEMA(node_sandbox_schema, NodeSandbox, EXECUTION_FIELDS(NodeSandbox),
              FIELD(NodeSandbox, running), FIELD(NodeSandbox, stopped_ms),
              FIELD(NodeSandbox, crashed), FIELD(NodeSandbox, wish));

DEFINE_SCHEMA(gateway_assignment_schema, GatewayAssignment, EXECUTION_FIELDS(GatewayAssignment),
              FIELD(GatewayAssignment, public_key));

TemplateKind template_kind(const char *id)
{
    if (g_str_has_prefix(id, OWN_VERSION_PREFIX) || g_str_has_prefix(id, SHARED_VERSION_PREFIX))
        return TEMPLATE_VERSION;
    if (g_str_has_prefix(id, LAYER_PREFIX))
        return TEMPLATE_LAYER;
    return g_str_has_prefix(id, BASE_TEMPLATE) ? TEMPLATE_BASE : TEMPLATE_BLANK;
}

DEFINE_SCHEMA(gateway_configuration_schema, GatewayConfiguration,
              FIELD(GatewayConfiguration, settings), FIELD(GatewayConfiguration, has_policy),
              FIELD(GatewayConfiguration, policy));

bool node_relay_access(const NodeRequest *request, Access *access, GError **error)
{
    const GuestOpInfo *op = guest_op_info(request->guest_op);
    if (!op || op->purpose == PURPOSE_LIFECYCLE)
        return fail(error, STATUS_DENY, "request %u is not passed on to a guest",
                    request->guest_op);

    GuestDial dial = {0};
    if (op->purpose == PURPOSE_PORT && !message_decode(&guest_dial_schema, request->body, &dial))
        return fail(error, STATUS_DENY, "the request names no port");
    *access = (Access){op->purpose, dial.port, request->protocol};
    return true;
}

bool snapshot_owner(const char *snapshot, char sandbox[NAME_SIZE])
{
    const char *hyphen = strrchr(snapshot, '-');
    if (!hyphen || !name_is_valid(snapshot))
        return false;
    g_strlcpy(sandbox, snapshot, (size_t)(hyphen - snapshot) + 1);
    return true;
}
