/*
 * What the control plane asks of a node, over mutual TLS, and what a node asks of a gateway. Ops
 * are written as in guest.h. Every request about a sandbox is a NodeRequest, and may be repeated.
 */
#pragma once

#include "wire/capability.h"

typedef enum {
    /*
     * < NODE_TAG_SANDBOX for all that the node holds, NODE_TAG_TEMPLATE for each template, and
     * NODE_TAG_INFO; then each again whenever it changes other than on request.
     */
    NODE_REPORT = 1,
    NODE_START,  /* NodeStart; replies once the guest has answered as the capability's execution */
    NODE_DELETE, /* ends any execution that is not newer, and removes the sandbox's files */
    NODE_RELAY,  /* the request of `guest_op`; then as that op */
    NODE_POOL,   /* NodePool, with no NodeRequest around it; holds until the node restarts */

    /* The node's to a gateway, which also takes NODE_RELAY for GUEST_DIAL. */
    GATEWAY_ASSIGN = 64, /* GatewayAssignment; a gateway serves one execution for life */
} NodeOp;

typedef enum {
    NODE_TAG_INFO = 1,
    NODE_TAG_TEMPLATE,
    NODE_TAG_SANDBOX,
} NodeTag;

typedef struct {
    char sandbox[NAME_SIZE];
    Bytes capability;
    uint32_t guest_op;
    uint32_t protocol; /* with GUEST_DIAL */
    Bytes body;
} NodeRequest;

typedef struct {
    uint32_t cpus, memory_mib, disk_mib;
} Resources;

#define RESOURCES_FIELDS(type, member) \
    FIELD(type, member.cpus), FIELD(type, member.memory_mib), FIELD(type, member.disk_mib)

typedef struct {
    char template[NAME_SIZE]; /* empty boots the sandbox's own disk */
    Resources resources;
    TextList environment;
} NodeStart;

typedef struct {
    char substrate[NAME_SIZE];
    char accelerator[8];
    char progress[128]; /* what the node does before it takes sandboxes */
    char error[512];    /* why it cannot */
    uint32_t sandboxes;
    uint64_t free_memory_mib; /* with overcommit */
    uint32_t pool_size, pool_ready;
} NodeInfo;

typedef struct {
    uint32_t size;
} NodePool;

typedef struct {
    char name[NAME_SIZE];
    Resources resources;
} NodeTemplate;

typedef struct {
    Execution execution; /* the last one; only `sandbox` is set if its record was lost */
    bool running;
    /* If it does not run, and so has only its disk: */
    int64_t stopped_ms;
    bool crashed; /* rather than saved */
} NodeSandbox;

typedef struct {
    Execution execution;
    Bytes public_key;
} GatewayAssignment;

extern const Schema node_request_schema, node_start_schema, node_info_schema, node_template_schema,
    node_sandbox_schema, node_pool_schema, gateway_assignment_schema;

/* The access that a NODE_RELAY needs. Fails with STATUS_DENY for what is never relayed. */
bool node_relay_access(const NodeRequest *request, Access *access, GError **error);
