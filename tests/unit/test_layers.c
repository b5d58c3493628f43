#include "base/error.h"
#include "node/layers.h"
#include "node/node.h"
#include "scratch_volume.h"

#define DISK_MIB 64

Node node;

/* Its parent's disk with `mib` more written at `at_mib`, last used at the time `used`. */
static void add_layer(const char *name, const char *parent, unsigned at_mib, unsigned mib,
                      unsigned used)
{
    g_autofree char *dir = g_build_filename(LAYERS_DIR, name, NULL);
    shell("cd " LAYERS_DIR "; new=%s parent=%s; mkdir $new; truncate -s %dM $new/disk;"
          "[ -z $parent ] || cp --reflink $parent/disk $new/disk;"
          "dd if=/dev/urandom of=$new/disk bs=1M seek=%u count=%u conv=notrunc,fsync status=none",
          name, parent, DISK_MIB, at_mib, mib);
    g_assert_true(
        snapshot_commit(dir, &(SnapshotRecord){.machine.resources.disk_mib = DISK_MIB}, NULL));
    shell("touch -d @%u %s", used, dir);
}

static void assert_cached(const char *expected)
{
    shell("cd " LAYERS_DIR "; test \"$(ls | xargs)\" = '%s' || { ls >&2; false; }", expected);
}

static void test_eviction(void)
{
    if (geteuid() != 0) {
        g_test_skip("needs root");
        return;
    }
    scratch_enter();
    scratch_mount(VOLUME_DIR, "btrfs", "defaults");
    shell("mkdir -p " LAYERS_DIR "/layer-unfinished");
    add_layer("layer-a1", "", 0, 8, 1);
    add_layer("layer-b1", "", 0, 8, 2);
    add_layer("layer-b2", "layer-b1", 8, 1, 3);
    add_layer("layer-b3", "layer-b2", 9, 1, 4);

    /* Each counted whole, they would take 35 MiB. */
    layers_evict(20 * MIB);
    assert_cached("layer-a1 layer-b1 layer-b2 layer-b3");

    g_autoptr(Snapshot) used = layers_open("layer-a1", NULL);
    g_assert_nonnull(used);
    layers_evict(19 * MIB);
    assert_cached("layer-a1 layer-b2 layer-b3");
    layers_evict(12 * MIB);
    assert_cached("layer-a1");
    layers_evict(0);
    assert_cached("");

    g_autoptr(GError) missing = NULL, wrong = NULL;
    g_assert_null(layers_open("layer-a1", &missing));
    g_assert_cmpint(error_status(missing), ==, STATUS_NOT_FOUND);
    g_assert_null(layers_open("layer-../x", &wrong));
    g_assert_cmpint(error_status(wrong), ==, STATUS_INVALID);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/layers/eviction", test_eviction);
    return g_test_run();
}
