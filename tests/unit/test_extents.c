/* Differences told from extent maps, on real btrfs and XFS. Needs root. */
#include "node/extents.h"
#include "scratch_volume.h"

typedef struct {
    const char *folder;
    void (*run)(const char *folder);
} Case;

static void fill(int fd, size_t offset, size_t size)
{
    g_autofree uint8_t *bytes = g_malloc(size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(1 + (offset + i) / PAGE % 255);
    write_at(fd, offset, BYTES(bytes, size));
}

static void assert_ranges(int file, int base, const Range *expected, size_t count)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GArray) ranges = extents_differing(file, base, &error);
    g_assert_no_error(error);
    g_assert_cmpuint(ranges->len, ==, count);
    uint64_t total = 0, size;
    for (size_t i = 0; i < count; i++) {
        g_assert_cmpuint(g_array_index(ranges, Range, i).offset, ==, expected[i].offset);
        g_assert_cmpuint(g_array_index(ranges, Range, i).size, ==, expected[i].size);
        total += expected[i].size;
    }
    g_assert_true(extents_differing_size(file, base, &size, NULL));
    g_assert_cmpuint(size, ==, total);
}

#define ASSERT_RANGES(file, base, ...)                      \
    assert_ranges(file, base, (const Range[]){__VA_ARGS__}, \
                  sizeof((const Range[]){__VA_ARGS__}) / sizeof(Range))

static void test_unflushed_edits(const char *folder)
{
    auto_fd int base = scratch_file(folder, -1);
    fill(base, 0, MIB);
    fill(base, 4 * MIB, MIB);
    ASSERT_RANGES(base, -1, {0, MIB}, {4 * MIB, MIB});

    auto_fd int file = scratch_file(folder, base);
    assert_ranges(file, base, NULL, 0);
    fill(file, 3 * PAGE, 2 * PAGE);
    punch_at(file, 5 * PAGE, PAGE);
    fill(file, 2 * MIB, PAGE);
    punch_at(file, 3 * MIB, MIB + PAGE);
    ASSERT_RANGES(file, base, {3 * PAGE, 3 * PAGE}, {2 * MIB, PAGE}, {4 * MIB, PAGE});
    ASSERT_RANGES(base, file, {3 * PAGE, 3 * PAGE}, {2 * MIB, PAGE}, {4 * MIB, PAGE});
}

static void test_sizes(const char *folder)
{
    auto_fd int base = scratch_file(folder, -1);
    assert_ranges(base, -1, NULL, 0);
    fill(base, 0, MIB);
    auto_fd int file = scratch_file(folder, base);
    fill(file, 2 * MIB, 100);
    ASSERT_RANGES(file, base, {2 * MIB, 100});
    g_assert_no_errno(ftruncate(file, 8 * PAGE));
    assert_ranges(file, base, NULL, 0);
    g_assert_no_errno(ftruncate(file, 2 * MIB));
    ASSERT_RANGES(file, base, {8 * PAGE, MIB - 8 * PAGE});
}

/* btrfs keeps these within its metadata, where both have the address 0. */
static void test_tiny_files(const char *folder)
{
    auto_fd int base = scratch_file(folder, -1), file = scratch_file(folder, -1);
    write_at(base, 0, bytes_of_text("one"));
    write_at(file, 0, bytes_of_text("two"));
    ASSERT_RANGES(file, base, {0, 3});
}

static void test_unwritten(const char *folder)
{
    auto_fd int file = scratch_file(folder, -1), base = scratch_file(folder, -1);
    g_assert_no_errno(fallocate(file, 0, 0, MIB));
    assert_ranges(file, -1, NULL, 0);
    fill(file, 8 * PAGE, PAGE);
    fill(base, 0, PAGE);
    ASSERT_RANGES(file, base, {0, PAGE}, {8 * PAGE, PAGE});
}

static void test_many_extents(const char *folder)
{
    enum {
        EDITS = 3000
    };
    auto_fd int base = scratch_file(folder, -1);
    fill(base, 0, 2 * PAGE * EDITS);
    auto_fd int file = scratch_file(folder, base);
    static Range expected[EDITS];
    for (size_t i = 0; i < EDITS; i++) {
        expected[i] = (Range){(2 * i + 1) * PAGE, PAGE};
        fill(file, expected[i].offset, PAGE);
    }
    assert_ranges(file, base, expected, EDITS);
    assert_ranges(base, file, expected, EDITS);
    auto_fd int copy = scratch_file(folder, file);
    assert_ranges(copy, file, NULL, 0);
}

/* Two parts of one compressed extent report the same address. */
static void test_shifted_blocks(const char *folder)
{
    auto_fd int source = scratch_file(folder, -1);
    fill(source, 0, 16 * PAGE);
    auto_fd int base = scratch_file(folder, -1), file = scratch_file(folder, -1);
    g_assert_no_errno(ioctl(base, FICLONERANGE, &(struct file_clone_range){source, 0, PAGE}));
    g_assert_no_errno(ioctl(file, FICLONERANGE, &(struct file_clone_range){source, PAGE, PAGE}));
    ASSERT_RANGES(file, base, {0, PAGE});
}

static void test_no_extent_map(const char *folder)
{
    auto_fd int file = scratch_file(folder, -1);
    g_autoptr(GError) error = NULL;
    g_assert_null(extents_differing(file, -1, &error));
    g_assert_true(g_str_has_prefix(error->message, "cannot map"));
}

static void run_case(const void *data)
{
    const Case *test = data;
    if (geteuid() == 0)
        test->run(test->folder);
    else
        g_test_skip("needs root");
}

static void add_case(const char *folder, const char *name, void (*run)(const char *folder))
{
    g_autofree char *path = g_strdup_printf("/%s/%s", folder, name);
    g_test_add_data_func_full(path, g_memdup2(&(Case){folder, run}, sizeof(Case)), run_case,
                              g_free);
}

int main(int argc, char **argv)
{
    static const char *const volumes[] = {"btrfs", "xfs"};
    g_test_init(&argc, &argv, NULL);
    if (geteuid() == 0) {
        scratch_enter();
        scratch_mount("btrfs", "btrfs", "noatime");
        scratch_mount("xfs", "xfs", "noatime");
        scratch_mount("compressed", "btrfs", "compress-force=zlib");
        shell("mkdir tmpfs");
    }
    for (size_t i = 0; i < G_N_ELEMENTS(volumes); i++) {
        add_case(volumes[i], "unflushed-edits", test_unflushed_edits);
        add_case(volumes[i], "sizes", test_sizes);
        add_case(volumes[i], "tiny-files", test_tiny_files);
        add_case(volumes[i], "unwritten", test_unwritten);
        add_case(volumes[i], "many-extents", test_many_extents);
        add_case(volumes[i], "shifted-blocks", test_shifted_blocks);
    }
    add_case("compressed", "shifted-blocks", test_shifted_blocks);
    add_case("tmpfs", "no-extent-map", test_no_extent_map);
    return g_test_run();
}
