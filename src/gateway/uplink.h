/* The gateway's part in wire/uplink.h. */
#pragma once

#include "wire/link.h"
#include "wire/uplink.h"

/* Takes the node's GATEWAY_UPLINK. */
void uplink_accept(Stream *stream);

typedef struct Question Question;
/* Runs once, from the loop, after which the question is gone. `reply` is valid during the call. */
typedef void (*Answered)(Bytes reply, const GError *error, void *data);

/* Copies `body`. Waits for its turn, and for a node or control plane that is restarting. */
Question *uplink_ask(UplinkOp op, Bytes body, Answered answered, void *data);
void question_cancel(Question *question);
