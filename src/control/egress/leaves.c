#include "control/egress/leaves.h"

#include "base/certificate.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/sealed.h"
#include "control/egress/network.h"
#include "wire/egress_rules.h"

#define LIFETIME_DAYS 2
#define MS_PER_DAY (G_TIME_SPAN_DAY / G_TIME_SPAN_MILLISECOND)

static Identity *authority;

bool leaves_start(const char *identity_file, GError **error)
{
    return (authority = identity_load(identity_file, error));
}

static bool read_destination(const EgressTarget *target, Destination *destination)
{
    *destination = (Destination){.port = (uint16_t)target->port};
    g_strlcpy(destination->host, target->host, HOST_SIZE);
    return target->port <= UINT16_MAX && ip_parse(target->address, &destination->address) &&
           (*target->host ? host_is_name(target->host) : target->by_address);
}

static bool check_target(const Sandbox *sandbox, const EgressTarget *target, GError **error)
{
    auto_secret_buffer Buffer compiled = {0};
    EgressPolicy policy;
    Destination destination;
    if (!network_compile(sandbox, &compiled, error))
        return false;
    if (message_decode(&egress_policy_schema, buffer_bytes(&compiled), &policy) &&
        read_destination(target, &destination) &&
        (egress_intercepts(&policy, destination.host, destination.port) ||
         egress_judge_connection(&policy, &destination, EGRESS_HTTP).inspect))
        return true;
    return fail(error, STATUS_FORBIDDEN, "the sandbox's policy does not intercept this host");
}

bool leaves_issue(const Sandbox *sandbox, Bytes body, Buffer *reply, GError **error)
{
    EgressTarget target;
    if (!message_decode(&egress_target_schema, body, &target))
        return fail(error, STATUS_INVALID, "the request for a certificate is malformed");
    if (!check_target(sandbox, &target, error))
        return false;

    const char *name = target.by_address ? target.address : target.host;
    int64_t expires_ms = now_ms() + LIFETIME_DAYS * MS_PER_DAY;
    g_autoptr(Identity) leaf =
        identity_issue(authority, (const char *[]){name, NULL}, LIFETIME_DAYS, error);
    auto_secret_buffer Buffer certificate = {0}, key = {0};
    if (!leaf || !identity_encode(leaf, &certificate, &key, error))
        return false;
    message_encode(&leaf_identity_schema,
                   &(LeafIdentity){buffer_bytes(&certificate), buffer_bytes(&key), expires_ms},
                   reply);
    return true;
}
