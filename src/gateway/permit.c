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

static bool is_cleartext(const Permit *permit)
{
    return permit->protocol == EGRESS_HTTP && !permit->tls;
}

static Verdict judge(const Permit *permit)
{
    const Destination *destination = &permit->destination;
    Verdict verdict = policy_judge(destination, permit->protocol);
    verdict.inspect |=
        permit->tls && egress_intercepts(policy_current(), destination->host, destination->port);
    /* In the clear, each request on a connection can name another host. */
    verdict.inspect |= is_cleartext(permit) && egress_has_names(policy_current());
    return verdict.allow && verdict.by_name && !permit->vouched ? (Verdict){.rule = RULE_UNPROVEN}
                                                                : verdict;
}

Verdict permit_issue(Permit *permit)
{
    permit->vouched = names_vouch(&permit->destination);
    permit->proxy = g_str_hash(policy_current()->proxy);
    Verdict verdict = judge(permit);
    permit->destination.forwarded =
        is_cleartext(permit) && policy_uses_http_proxy(&permit->destination);
    permit->inspected = verdict.inspect || permit->destination.forwarded;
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
