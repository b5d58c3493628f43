/* Saved memory is refused by a node that differs from the one where it ran. */
#include "base/error.h"
#include "node/machine.h"
#include "node/node.h"
#include "scratch.h"

#define RUNTIME "present"

Node node = {.runtime = RUNTIME};

static void assert_refused(const Machine *machine, const char *reason)
{
    g_autoptr(GError) error = NULL;
    g_assert_false(machine_fits(machine, &error));
    g_assert_cmpint(error_status(error), ==, STATUS_CONFLICT);
    g_assert_nonnull(strstr(error->message, reason));
}

static void check_differences(Machine own)
{
    g_assert_true(machine_fits(&own, NULL));

    Machine other = own;
    other.kvm = !own.kvm;
    assert_refused(&other, own.kvm ? "emulation" : "KVM");
    other = own;
    other.host_cpu[0] = '?';
    assert_refused(&other, "CPU");
    other = own;
    other.devices++;
    assert_refused(&other, "later release");
    other = own;
    g_strlcpy(other.runtime, "absent", sizeof other.runtime);
    assert_refused(&other, "absent");

    /* Two measurements of one clock never agree exactly. */
    for (int sign = -1; sign <= 1; sign += 2) {
        other = own;
        other.tsc_khz = own.tsc_khz + sign * (own.tsc_khz / 10000);
        g_assert_true(machine_fits(&other, NULL));
        other.tsc_khz = own.tsc_khz + sign * (own.tsc_khz / 100);
        assert_refused(&other, "CPU");
    }
}

static void test_fits(void)
{
    g_assert_no_errno(g_mkdir_with_parents(RUNTIMES_DIR "/" RUNTIME, 0700));
    for (int kvm = 0; kvm <= 1; kvm++) {
        node.kvm = kvm;
        g_assert_true(machine_init(NULL));
        check_differences(machine_for((Resources){0}));
    }
    g_assert_no_errno(rmdir(RUNTIMES_DIR "/" RUNTIME));
    g_assert_no_errno(rmdir(RUNTIMES_DIR));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/machine/fits", test_fits);
    return scratch_run_tests();
}
