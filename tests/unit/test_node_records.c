/* What the node keeps on disk, and how it judges a jail against that. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "node/evidence.h"
#include "node/storage.h"
#include "scratch.h"

typedef struct {
    JailFacts facts;
    uint32_t addition;
} Sample;

DEFINE_SCHEMA(first_schema, Sample, JAIL_FACTS_FIELDS(Sample, facts));
DEFINE_SCHEMA(second_schema, Sample, JAIL_FACTS_FIELDS(Sample, facts), FIELD(Sample, addition));

static const RecordFormat first = {1, &first_schema}, second = {2, &second_schema};
static const JailFacts launched = {
    {{1, 2, 3, 4, 5}, {6, 7, 8, 9, 10}, {11, 12, 13, 14, 15}}, 16, 16};

static Status load(const char *path, const RecordFormat *format, Sample *sample)
{
    g_autoptr(GError) error = NULL;
    bool loaded = record_load(path, format, sample, &error);
    g_assert_true(loaded == !error);
    return error_status(error);
}

static void test_versions(void)
{
    g_autofree char *path = scratch_path("record");
    Sample sample = {.addition = 1};
    g_assert_cmpint(load(path, &first, &sample), !=, STATUS_OK);
    g_assert_true(record_save(path, &first, &(Sample){launched}, NULL));
    g_assert_cmpint(load(path, &second, &sample), ==, STATUS_OK);
    g_assert_cmpmem(&sample.facts, sizeof launched, &launched, sizeof launched);
    g_assert_cmpuint(sample.addition, ==, 0);

    g_assert_true(record_save(path, &second, &(Sample){launched}, NULL));
    g_assert_cmpint(load(path, &first, &sample), ==, STATUS_UNSUPPORTED);
    g_assert_true(
        record_save(path, &(RecordFormat){1, &second_schema}, &(Sample){launched, 1}, NULL));
    g_assert_cmpint(load(path, &first, &sample), ==, STATUS_UNSUPPORTED);
}

/* Damage costs one sandbox its processes, but a later version keeps the whole node down. */
static void test_damage(void)
{
    g_autofree char *path = scratch_path("record");
    g_autofree char *whole = NULL;
    size_t size;
    Sample sample;
    g_assert_true(record_save(path, &first, &(Sample){launched}, NULL));
    g_assert_true(g_file_get_contents(path, &whole, &size, NULL));
    for (size_t at = 0; at < size; at++) {
        scratch_write(path, whole, at);
        g_assert_cmpint(load(path, &first, &sample), ==, STATUS_INTERNAL);
        whole[at] ^= 2;
        scratch_write(path, whole, size);
        g_assert_cmpint(load(path, &first, &sample), ==, STATUS_INTERNAL);
        whole[at] ^= 2;
    }
}

static void assert_denied(const JailFacts *recorded, const JailFacts *present)
{
    g_autoptr(GError) error = NULL;
    g_assert_false(jail_facts_verify(recorded, present, &error));
    g_assert_error(error, SPACE_ERROR, STATUS_DENY);
}

static void test_facts(void)
{
    g_assert_true(jail_facts_verify(&launched, &launched, NULL));
    for (size_t at = 0; at < sizeof launched; at++) {
        JailFacts present = launched;
        ((uint8_t *)&present)[at] ^= 1;
        assert_denied(&launched, &present);
    }

    /* A channel that holds together, but is another one; and none at all. */
    JailFacts other = launched;
    other.vmm_channel_inode = other.bridge_channel_peer = 17;
    assert_denied(&launched, &other);
    other.vmm_channel_inode = other.bridge_channel_peer = 0;
    assert_denied(&other, &other);
}

static Status judge_peer(uint32_t pid, uint32_t uid, JailMember member)
{
    int pair[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair));
    g_autoptr(GError) error = NULL;
    jail_peer_verify(&(JailFacts){.members[JAIL_BRIDGE] = {pid, uid}}, member, pair[0], &error);
    close(pair[0]);
    close(pair[1]);
    return error_status(error);
}

static void test_peer(void)
{
    uint32_t pid = (uint32_t)getpid(), uid = geteuid();
    g_assert_cmpint(judge_peer(pid, uid, JAIL_BRIDGE), ==, STATUS_OK);
    g_assert_cmpint(judge_peer(pid, uid, JAIL_GATEWAY), ==, STATUS_DENY);
    g_assert_cmpint(judge_peer(pid + 1, uid, JAIL_BRIDGE), ==, STATUS_DENY);
    g_assert_cmpint(judge_peer(pid, uid + 1, JAIL_BRIDGE), ==, STATUS_DENY);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/record/versions", test_versions);
    g_test_add_func("/record/damage", test_damage);
    g_test_add_func("/evidence/facts", test_facts);
    g_test_add_func("/evidence/peer", test_peer);
    return scratch_run_tests();
}
