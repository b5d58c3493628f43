/* Why a connection was let through, so that a later policy can judge it again. */
#pragma once

#include "wire/egress_rules.h"

typedef struct {
    Destination destination;
    EgressProtocol protocol; /* as for policy_judge() */
    bool tls;
    bool inspected; /* its requests are judged one by one */
    bool vouched;   /* the gateway knows that the name has the address */
    unsigned proxy; /* a hash of the sandbox's at the time */
} Permit;

/* What the guest's address for a connection means. The gateway's own is the host's loopback. */
Destination permit_destination(struct sockaddr_in address);

/* Completes the permit, whose first three members are set, and judges it. Audits nothing. */
Verdict permit_issue(Permit *permit);
/* Whether the current policy lets it go on as it is. If not, that is audited. */
bool permit_holds(const Permit *permit);
void permit_audit(const Permit *permit, Verdict verdict);
