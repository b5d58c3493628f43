/* The control plane's connections to nodes, and what they report. */
#pragma once

#include "wire/link.h"
#include "wire/node.h"

/* How long a request waits for a node that is restarting. */
#define NODE_WAIT_MS 15000

typedef struct {
    /* On a worker: all that a node holds, as NodeSandbox, each time it connects. */
    bool (*surveyed)(const char *node, const GArray *sandboxes, GError **error);
    /* On a worker: one has changed by itself. */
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

/* On a worker: signs for the execution, asks its node, and repeats if the connection is lost. */
bool nodes_call(const Execution *execution, NodeOp op, const Schema *schema, const void *body,
                GError **error);
bool nodes_resize_pool(const char *id, uint32_t size, GError **error);
