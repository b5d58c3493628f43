#include "gateway/quota.h"

#include "gateway/audit.h"
#include "gateway/policy.h"

#define RULE_CONNECTIONS "too many open connections"
#define BURST_US 100000.0

static uint32_t connections, kib_per_second;
/* When all that has passed would have, at the allowed rate. */
static double paid_off_us[DIRECTION_COUNT];

bool quota_take_connection(const Destination *destination, EgressProtocol protocol)
{
    if (connections >= policy_max_connections()) {
        audit_record(destination, protocol, false, RULE_CONNECTIONS, NULL, NULL);
        return false;
    }
    connections++;
    return true;
}

void quota_return_connection(void)
{
    connections--;
}

uint64_t quota_spend(Direction direction, size_t size)
{
    /* What was owed at another rate no longer counts. */
    if (kib_per_second != policy_kib_per_second()) {
        kib_per_second = policy_kib_per_second();
        memset(paid_off_us, 0, sizeof paid_off_us);
    }
    double rate = (double)KIB * kib_per_second;
    double now = (double)g_get_monotonic_time(), *paid_off = &paid_off_us[direction];
    *paid_off = MAX(*paid_off, now) + (double)size * G_USEC_PER_SEC / rate;
    return (uint64_t)MAX(*paid_off - now - BURST_US, 0) / G_TIME_SPAN_MILLISECOND;
}
