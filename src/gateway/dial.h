/* TCP connections to the outside: under the policy, through any proxy, within the bandwidth. */
#pragma once

#include "base/transport.h"
#include "wire/egress_rules.h"

typedef struct Dial Dial;
/*
 * Runs once, from the loop, after which the dial is gone. Takes `upstream`, which is NULL with an
 * error. That is STATUS_FORBIDDEN for a denial. `address` is the one that later policies must
 * judge.
 */
typedef void (*Dialed)(Transport *upstream, Ip address, const GError *error, void *data);

/*
 * Copies `destination`. If its address does not answer, the name's other addresses are tried.
 * `protocol` is EGRESS_TCP or EGRESS_HTTP, as for policy_judge(). Audits nothing.
 */
Dial *dial_start(const Destination *destination, EgressProtocol protocol, Dialed dialed,
                 void *data);
void dial_cancel(Dial *dial);
