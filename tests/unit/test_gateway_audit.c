/* What a gateway sends to the audit log, with the test as its control plane. */
#include "gateway/audit.h"
#include "gateway/uplink.h"

#define FLOOD 20000
#define BATCH 500

static Answered pending;
static unsigned listed[2], only_counted[2]; /* by whether they allow */

Question *uplink_ask(UplinkOp op, Bytes body, Answered answered, void *data)
{
    for (AuditEntry entry; message_list_next(&audit_entry_schema, &body, &entry);)
        (*entry.host ? listed : only_counted)[entry.allowed] += 1 + entry.repeats;
    pending = answered;
    return (Question *)&pending;
}

static void on_flushed(void *unused)
{
    pending = NULL;
}

static void record_batch(bool allowed)
{
    for (uint16_t port = 1; port <= BATCH; port++)
        audit_record(&(Destination){"a.test", .port = port}, EGRESS_TCP, allowed, "", NULL, NULL);
    audit_flush(on_flushed, NULL);
    pending(NO_BYTES, NULL, NULL);
}

static void test_flood_is_counted(void)
{
    gint64 start = g_get_monotonic_time();
    for (int i = 0; i < FLOOD / BATCH; i++)
        record_batch(true);
    gint64 seconds = (g_get_monotonic_time() - start) / G_USEC_PER_SEC + 1;
    g_assert_cmpuint(listed[true], >=, 5000);
    g_assert_cmpint(listed[true], <=, 5000 + 100 * seconds);
    g_assert_cmpuint(listed[true] + only_counted[true], ==, FLOOD);

    record_batch(false);
    g_assert_cmpuint(listed[false], ==, BATCH);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    g_test_add_func("/gateway-audit/flood-is-counted", test_flood_is_counted);
    return g_test_run();
}
