/* The control plane's connections to nodes, and what they report. */
#pragma once

#include "control/scheduler.h"
#include "control/store.h"
#include "wire/link.h"

/* How long a request waits for a node that is restarting. */
#define NODE_WAIT_MS 15000

typedef struct {
    /* On a worker: all that a node holds, as NodeSandbox, each time it connects. */
    bool (*surveyed)(const char *node, const GArray *sandboxes, int64_t heard_ms, GError **error);
    /* On the loop: one has changed by itself, or the node has a wish for it. */
    void (*changed)(const NodeSandbox *sandbox);
    /* On the loop: the survey is done, and the node takes requests. */
    void (*ready)(void);
} NodesHandler;

bool nodes_start(const NodesHandler *handler, GError **error);

typedef struct {
    char id[NAME_SIZE];
    bool ready;
    NodeInfo info;
    GArray *templates; /* of NodeTemplate */
} NodeView;

/* From any thread: lends each node to `each`, which must not block. */
void nodes_each(void (*each)(const NodeView *node, void *data), void *data);
/* On a worker: waits until the node, or with NULL any, is ready. */
bool nodes_wait(const char *id, GError **error);

/* On the loop: NULL unless the node is ready. */
Channel *nodes_channel(const char *id);

typedef struct {
    NodeOp op;
    const Schema *request_schema; /* NULL if there is none */
    const void *request;
    const Schema *reply_schema; /* the same; of a struct with no pointers */
    void *reply;
    GPtrArray *messages; /* as in LinkCall */
    bool next_execution; /* signs for the one that the sandbox's step would start */
} NodeCall;

/*
 * On a worker: signs for the sandbox, asks its node, and repeats if the connection is lost.
 * STATUS_DISCONNECTED means that the node may have done it all the same.
 */
bool nodes_call(const Sandbox *sandbox, const NodeCall *call, GError **error);
/* The same for a request that is about no sandbox, and that any node can answer. */
bool nodes_call_any(const LinkCall *call, Buffer *reply, GError **error);
/* The same for an op with no request and no reply, about a layer or a version. */
bool nodes_call_about(const Placement *placement, const char *tenant, const char *id, NodeOp op,
                      GError **error);
bool nodes_resize_pool(const char *id, uint32_t size, GError **error);
