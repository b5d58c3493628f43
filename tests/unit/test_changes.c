/* Layers of changed pages against a full copy of the memory. */
#include <sys/mman.h>

#include "base/fd.h"
#include "node/changes.h"
#include "scratch.h"

#define PAGE_COUNT 1500
#define MEMORY_SIZE (PAGE_COUNT * PAGE)
#define LAYERS 5
/* The target's pages need not begin its file. */
#define OFFSET (3 * PAGE)

/* Changes `count` pages of `memory`, some twice and some to zeroes, and saves them. */
static void write_layer(const char *path, uint8_t *memory, unsigned count, GRand *random)
{
    g_autoptr(Changes) changes = changes_create(path, NULL);
    g_autoptr(Batch) batch = batch_take();
    g_assert_nonnull(changes);
    for (unsigned i = 0; i < count; i++) {
        uint64_t number = (uint64_t)g_rand_int_range(random, 0, PAGE_COUNT);
        uint8_t *page = memory + number * PAGE;
        memset(page, g_rand_int_range(random, 0, 8), PAGE);
        page[i % PAGE] *= (uint8_t)g_rand_int(random);
        memcpy(batch->pages + batch->count * PAGE, page, PAGE);
        batch->entries[batch->count++] = (PageEntry){number, page_hash(page)};
        if (i + 1 == count || batch->count == BATCH_PAGES || g_rand_int_range(random, 0, 500) == 0)
            g_assert_true(changes_append(changes, batch, NULL));
    }
    g_assert_true(changes_finish(changes, NULL));
}

static bool apply(const char *path, const PageTarget *target, GError **error)
{
    g_autoptr(Changes) changes = changes_open(path, error);
    return changes && changes_apply(changes, target, error);
}

static char *layer_path(unsigned layer)
{
    return scratch_path((char[]){(char)('0' + layer), '\0'});
}

static void test_layers_equal_a_dump(void)
{
    static const unsigned counts[LAYERS] = {2 * PAGE_COUNT, 0, 1, 700, 40};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree uint8_t *memory = g_malloc(MEMORY_SIZE), *restored = g_malloc(MEMORY_SIZE);
    memset(memory, 0xff, MEMORY_SIZE);
    auto_fd int base = memfd_create("base", MFD_CLOEXEC);
    g_assert_cmpint(pwrite(base, memory, MEMORY_SIZE, OFFSET), ==, MEMORY_SIZE);
    for (unsigned layer = 0; layer < LAYERS; layer++) {
        g_autofree char *path = layer_path(layer);
        write_layer(path, memory, counts[layer], random);
    }

    uint64_t hashes[PAGE_COUNT] = {0};
    for (unsigned layer = LAYERS; layer-- > 0;) {
        g_autofree char *path = layer_path(layer);
        g_assert_true(apply(path, &(PageTarget){base, OFFSET, PAGE_COUNT, hashes}, NULL));
    }
    g_assert_cmpint(pread(base, restored, MEMORY_SIZE, OFFSET), ==, MEMORY_SIZE);
    g_assert_cmpmem(restored, MEMORY_SIZE, memory, MEMORY_SIZE);
    for (size_t i = 0; i < PAGE_COUNT; i++)
        if (memory[i * PAGE] != 0xff)
            g_assert_cmpuint(hashes[i], ==, page_hash(memory + i * PAGE));
}

static void assert_refused(const char *path, uint64_t page_count)
{
    g_autoptr(GError) error = NULL;
    uint64_t hashes[PAGE_COUNT] = {0};
    auto_fd int base = memfd_create("base", MFD_CLOEXEC);
    g_assert_no_errno(ftruncate(base, MEMORY_SIZE));
    g_assert_false(apply(path, &(PageTarget){base, 0, page_count, hashes}, &error));
    g_assert_nonnull(strstr(error->message, "damaged"));
}

static void test_damage(void)
{
    const unsigned count = 3;
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    g_autofree uint8_t *memory = g_malloc0(MEMORY_SIZE);
    g_autofree char *whole = scratch_path("whole"), *path = scratch_path("damaged"), *bytes = NULL;
    size_t size;
    write_layer(whole, memory, count, random);
    g_assert_true(g_file_get_contents(whole, &bytes, &size, NULL));
    assert_refused(whole, 1);

    /* Some bytes of each page, and all of the index. */
    for (size_t at = 0; at < count * (PAGE + sizeof(PageEntry));
         at += at < count * PAGE ? PAGE / 4 : 1) {
        bytes[at] ^= 1;
        scratch_write(path, bytes, size);
        assert_refused(path, PAGE_COUNT);
        bytes[at] ^= 1;
    }
    const size_t cuts[] = {0, 1, PAGE, count * PAGE, size - 1};
    for (size_t i = 0; i < G_N_ELEMENTS(cuts); i++) {
        scratch_write(path, bytes, cuts[i]);
        assert_refused(path, PAGE_COUNT);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/changes/layers-equal-a-dump", test_layers_equal_a_dump);
    g_test_add_func("/changes/damage", test_damage);
    return scratch_run_tests();
}
