/* The node protocol's requests about a sandbox's life, once their capability is verified. */
#pragma once

#include "wire/link.h"
#include "wire/node.h"

typedef struct {
    Buffer reply;
    GArray *snapshots; /* of SnapshotRecord, to send first; or NULL */
} Answer;

/* On a worker. */
bool lifecycle_serve(NodeOp op, const Execution *execution, const NodeRequest *request,
                     Answer *answer, GError **error);

/* On the loop. Closes the stream. */
void answer_send(const Answer *answer, Stream *stream);
void answer_clear(Answer *answer);
