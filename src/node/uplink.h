/* The node's part in wire/uplink.h. */
#pragma once

#include "wire/link.h"
#include "wire/uplink.h"

/* On the loop: takes a control plane's NODE_UPLINK. */
void uplink_accept(Stream *stream);

/* On the loop: passes on what the execution's gateway asks, for as long as the channel lasts. */
void uplink_serve_gateway(Channel *channel, const Execution *execution);

/* On the loop: NULL unless a control plane takes the request now. */
Stream *uplink_open(UplinkOp op, const Execution *execution, Bytes body,
                    const StreamHandler *handler, void *data);

/* On a worker. `body` is the op's own request, and the reply is appended. */
bool uplink_call(UplinkOp op, const Execution *execution, Bytes body, Buffer *reply,
                 GError **error);
