#include "wire/node.h"

#include "base/error.h"

DEFINE_SCHEMA(node_request_schema, NodeRequest, FIELD(NodeRequest, sandbox),
              FIELD(NodeRequest, capability), FIELD(NodeRequest, guest_op),
              FIELD(NodeRequest, protocol), FIELD(NodeRequest, body));

DEFINE_SCHEMA(node_start_schema, NodeStart, FIELD(NodeStart, template),
              RESOURCES_FIELDS(NodeStart, resources), FIELD(NodeStart, environment));

DEFINE_SCHEMA(node_info_schema, NodeInfo, FIELD(NodeInfo, substrate), FIELD(NodeInfo, accelerator),
              FIELD(NodeInfo, progress), FIELD(NodeInfo, error), FIELD(NodeInfo, sandboxes),
              FIELD(NodeInfo, free_memory_mib), FIELD(NodeInfo, pool_size),
              FIELD(NodeInfo, pool_ready));

DEFINE_SCHEMA(node_pool_schema, NodePool, FIELD(NodePool, size));

DEFINE_SCHEMA(node_template_schema, NodeTemplate, FIELD(NodeTemplate, name),
              RESOURCES_FIELDS(NodeTemplate, resources));

DEFINE_SCHEMA(node_sandbox_schema, NodeSandbox, EXECUTION_FIELDS(NodeSandbox),
              FIELD(NodeSandbox, running), FIELD(NodeSandbox, stopped_ms),
              FIELD(NodeSandbox, crashed));

DEFINE_SCHEMA(gateway_assignment_schema, GatewayAssignment, EXECUTION_FIELDS(GatewayAssignment),
              FIELD(GatewayAssignment, public_key));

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
