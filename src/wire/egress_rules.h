/* What a sandbox's policy means. Pure. The operator's policy, base/reach.h, comes on top. */
#pragma once

#include "base/host.h"
#include "wire/egress.h"

#define EGRESS_DEFAULT_RULE "default"

/* The error names the entry, and the caller adds which rule it is. */
bool egress_rule_check(const EgressRule *rule, GError **error);

/* One that the guest wants to reach. */
typedef struct {
    char host[HOST_SIZE]; /* empty if it is known only by its address */
    Ip address;
    uint16_t port;
    /* For cleartext through an HTTP proxy, which takes each request itself: few tunnel to port 80.
     */
    bool forwarded;
} Destination;

typedef struct {
    bool allow;
    bool by_name;     /* the name decided, so the guest's word for its address is not enough */
    bool inspect;     /* allowed only in that each request is then judged */
    const char *rule; /* borrowed from the policy */
} Verdict;

/* Whether the name may be looked up: whether anything at all could be allowed to it. */
Verdict egress_judge_name(const EgressPolicy *policy, const char *name);

/*
 * `protocol` is EGRESS_TCP, EGRESS_UDP, or EGRESS_HTTP for TCP that starts as TLS or HTTP. A rule
 * about requests allows no other traffic, and denies all other TCP that it cannot look into.
 */
Verdict egress_judge_connection(const EgressPolicy *policy, const Destination *destination,
                                EgressProtocol protocol);

/*
 * `target` is as it was sent, with any query. Servers read a path in many ways: an allowing rule
 * must match each of them, and a denying rule any.
 */
Verdict egress_judge_request(const EgressPolicy *policy, const Destination *destination,
                             const char *method, const char *target);

bool egress_intercepts(const EgressPolicy *policy, const char *name, uint16_t port);

/* Whether any rule has a name. */
bool egress_has_names(const EgressPolicy *policy);
/* Whether a rule for all ports and requests allows this very address, and not as part of a CIDR. */
bool egress_opens_address(const EgressPolicy *policy, Ip address);
/* Whether any rule has methods or paths. */
bool egress_has_requests(const EgressPolicy *policy);

/* For one list of paths, such as a credential's: whether an allowing rule with it would match. */
bool egress_path_allowed(TextList patterns, const char *target);
