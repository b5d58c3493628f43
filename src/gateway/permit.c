#include "gateway/permit.h"

#include <arpa/inet.h>

#include "gateway/audit.h"
#include "gateway/names.h"
#include "gateway/policy.h"
#include "wire/guest.h"

#define RULE_UNPROVEN "the address is not known to be the name's"
#define RULE_RECONNECT "the policy has changed how it must be carried"

Destination permit_destination(struct sockaddr_in address)
{
    if (address.sin_addr.s_addr == inet_addr(GATEWAY_ADDRESS))
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return (Destination){"", ip_of_v4(address.sin_addr), ntohs(address.sin_port)};
}

static Verdict judge(const Permit *permit)
{
    const Destination *destination = &permit->destination;
    Verdict verdict = policy_judge(destination, permit->protocol);
    verdict.inspect |=
        permit->tls && egress_intercepts(policy_current(), destination->host, destination->port);
    return verdict.allow && verdict.by_name && !permit->vouched ? (Verdict){.rule = RULE_UNPROVEN}
                                                                : verdict;
}

Verdict permit_issue(Permit *permit)
{
    const EgressPolicy *policy = policy_current();
    permit->vouched = names_vouch(&permit->destination);
    permit->proxy = g_str_hash(policy->proxy);
    Verdict verdict = judge(permit);

    /* In the clear, each request on a connection can name another host. */
    bool cleartext = permit->protocol == EGRESS_HTTP && !permit->tls;
    bool host_matters = verdict.by_name || (g_str_equal(verdict.rule, EGRESS_DEFAULT_RULE) &&
                                            egress_has_names(policy));
    permit->destination.forwarded = cleartext && policy_uses_http_proxy(&permit->destination);
    permit->inspected =
        verdict.inspect || permit->destination.forwarded || (cleartext && host_matters);
    return verdict;
}

bool permit_holds(const Permit *permit)
{
    Verdict verdict = judge(permit);
    if (verdict.allow && ((verdict.inspect && !permit->inspected) ||
                          permit->proxy != g_str_hash(policy_current()->proxy)))
        verdict = (Verdict){.rule = RULE_RECONNECT};
    if (!verdict.allow)
        permit_audit(permit, verdict);
    return verdict.allow;
}

void permit_audit(const Permit *permit, Verdict verdict)
{
    audit_record(&permit->destination, permit->protocol == EGRESS_UDP ? EGRESS_UDP : EGRESS_TCP,
                 verdict.allow, verdict.rule, NULL, NULL);
}
