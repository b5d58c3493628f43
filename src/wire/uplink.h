/*
 * What is asked of the control plane on behalf of an execution. Its gateway asks its node, with the
 * bare request; the node vouches for who is asking, and passes it on as an UplinkRequest. Each hop
 * is a tunnel. Each op is one request and one reply, and may be repeated.
 */
#pragma once

#include "wire/execution.h"

/* How long a request waits for a node or a control plane that is restarting. */
#define UPLINK_WAIT_MS 15000
#define UPLINK_TIMEOUT_MS 60000
/* So that one guest cannot take all that the control plane's tunnel carries. */
#define UPLINK_MAX_OF_GATEWAY 128

typedef enum {
    /* A gateway's; see egress.h. */
    UPLINK_AUDIT = 1,   /* a list of AuditEntry */
    UPLINK_CERTIFICATE, /* EgressTarget; reply LeafIdentity */
    UPLINK_CREDENTIALS, /* EgressTarget; reply a list of Injection */
    UPLINK_POLICY,      /* reply EgressPolicy; a node stores none, so a restarted gateway asks */

    /* From here on they are the node's own. */
    UPLINK_FIRST_OF_NODE = 32,
    UPLINK_VOLUME = UPLINK_FIRST_OF_NODE, /* VolumeRequest; reply VolumeReply */
} UplinkOp;

typedef struct {
    Execution execution;
    Bytes body;
} UplinkRequest;

extern const Schema uplink_request_schema;
