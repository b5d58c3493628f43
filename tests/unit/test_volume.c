/* Volumes on a real database, with a table in place of the node that stores the pieces. */
#include <errno.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/random.h"
#include "control/control.h"
#include "control/volume/collector.h"
#include "control/volume/content.h"
#include "control/volume/path.h"
#include "control/volume/serve.h"
#include "scratch.h"

#define TENANT "tenant"
#define MIN_CHARGE (4 * KIB)
#define LATER_MS (INT64_C(24) * 3600 * 1000)

Control control;

static Config config = {.volume_mib = 8, .volume_files = 16};
static GHashTable *pieces;
static bool storage_fails;
static Volume volume;
static Sandbox sandbox;
static Buffer mounts, reply_bytes;
static uint64_t last_id;

// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name
bool __wrap_nodes_call_any(const LinkCall *call, Buffer *reply, GError **error);

static gboolean is_removed(void *key, void *value, void *data)
{
    const BlobRequest *request = data;
    return request->data.size == 0 ||
           memmem(request->data.data, request->data.size, key, sizeof(uint64_t));
}

bool __wrap_nodes_call_any(const LinkCall *call, Buffer *reply, GError **error)
{
    const BlobRequest *request = call->request;
    GBytes *found = g_hash_table_lookup(pieces, &request->piece);
    if (storage_fails)
        return fail(error, STATUS_NO_SPACE, "the store is full");
    if (call->op == NODE_BLOB_PUT)
        g_hash_table_insert(pieces, g_memdup2(&request->piece, sizeof request->piece),
                            g_bytes_new(request->data.data, request->data.size));
    else if (call->op == NODE_BLOB_REMOVE)
        g_hash_table_foreach_remove(pieces, is_removed, (void *)request);
    else if (found)
        buffer_append(reply, bytes_of_gbytes(found));
    else
        return fail(error, STATUS_NOT_FOUND, "no such piece");
    return true;
}

/* As a guest would. The reply's data lasts until the next call. */
static VolumeReply ask(VolumeRequest request)
{
    auto_buffer Buffer body = {0};
    VolumeReply reply;
    if (!*request.volume)
        g_strlcpy(request.volume, volume.id, NAME_SIZE);
    request.id = request.id ? request.id : ++last_id;
    buffer_clear(&reply_bytes);
    g_assert_true(volume_serve_guest(
        &sandbox, message_encode(&volume_request_schema, &request, &body), &reply_bytes, NULL));
    g_assert_true(message_decode(&volume_reply_schema, buffer_bytes(&reply_bytes), &reply));
    return reply;
}

#define ASK(kind, number, ...) ask((VolumeRequest){.op = (kind), .inode = (number), __VA_ARGS__})
#define EXPECT(number, reply) g_assert_cmpuint((reply).error, ==, number)

static uint64_t make(uint64_t folder, const char *name, uint32_t kind)
{
    VolumeReply reply = ASK(VOLUME_MAKE, folder, .name = name, .stat.mode = kind);
    EXPECT(0, reply);
    return reply.stat.inode;
}

static VolumeReply move(uint64_t folder, const char *name, uint64_t to, const char *new_name)
{
    return ASK(VOLUME_RENAME, folder, .name = name, .new_parent = to, .new_name = new_name,
               .flags = VOLUME_REPLACE);
}

static void collect(int64_t from_now_ms)
{
    g_assert_true(volumes_collect(now_ms() + from_now_ms, NULL) && blobs_sweep(NULL));
}

static void assert_usage(uint64_t bytes, uint64_t files, unsigned piece_count)
{
    Volume now;
    g_assert_true(volume_get(NULL, volume.id, &now, NULL));
    g_assert_cmpuint(now.bytes, ==, bytes);
    g_assert_cmpuint(now.files, ==, files);
    g_assert_cmpuint(g_hash_table_size(pieces), ==, piece_count);
}

static void test_contents_match_a_model(void)
{
    const size_t span = 4 * MIB;
    g_autofree uint8_t *model = g_malloc0(span + VOLUME_MAX_TRANSFER);
    g_autofree uint8_t *noise = g_malloc(VOLUME_MAX_TRANSFER);
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    const size_t lengths[] = {1, 5000, MIB, VOLUME_MAX_TRANSFER};
    uint64_t file = make(VOLUME_ROOT, "file", S_IFREG);
    size_t size = 0;
    for (int step = 0; step < 200; step++) {
        size_t offset = g_rand_int(chance) % span, length = lengths[g_rand_int(chance) % 4];
        offset -= g_rand_boolean(chance) ? offset % MIB : 0;
        if (step % 4 == 3) {
            EXPECT(0, ASK(VOLUME_SET, file, .flags = VOLUME_SET_SIZE, .stat.size = offset));
            memset(model + offset, 0, MAX(size, offset) - offset);
            size = offset;
        } else {
            random_fill(noise, length);
            EXPECT(0, ASK(VOLUME_WRITE, file, .offset = offset, .data = BYTES(noise, length)));
            memcpy(model + offset, noise, length);
            size = MAX(size, offset + length);
        }
        if (step % 20 == 0)
            collect(0);
        offset = g_rand_int(chance) % (size + 1);
        VolumeReply read = ASK(VOLUME_READ, file, .offset = offset, .size = VOLUME_MAX_TRANSFER);
        g_assert_cmpmem(read.data.data, read.data.size, model + offset,
                        MIN(size - offset, VOLUME_MAX_TRANSFER));
    }
    EXPECT(0, ASK(VOLUME_REMOVE, VOLUME_ROOT, .name = "file"));
    collect(LATER_MS);
    assert_usage(0, 0, 0);
}

static void test_a_repeat_changes_nothing(void)
{
    uint64_t file = make(VOLUME_ROOT, "log", S_IFREG);
    VolumeReply again =
        ASK(VOLUME_MAKE, VOLUME_ROOT, .name = "log", .stat.mode = S_IFREG, .id = last_id);
    g_assert_cmpuint(again.stat.inode, ==, file);

    VolumeRequest append = {.id = ++last_id,
                            .op = VOLUME_WRITE,
                            .flags = VOLUME_APPEND,
                            .inode = file,
                            .data = bytes_of_text("line")};
    EXPECT(0, ask(append));
    EXPECT(0, ask(append));
    make(VOLUME_ROOT, "next", S_IFDIR);
    EXPECT(EIO, ask(append));
    collect(0);
    assert_usage(MIN_CHARGE, 2, 1);

    /* A guest that was rolled back does its work again. */
    append.generation++;
    g_assert_cmpuint(ask(append).stat.size, ==, 8);
}

static void test_renames(void)
{
    uint64_t a = make(VOLUME_ROOT, "a", S_IFDIR), b = make(a, "b", S_IFDIR);
    uint64_t file = make(VOLUME_ROOT, "file", S_IFREG), empty = make(VOLUME_ROOT, "empty", S_IFDIR);
    EXPECT(EINVAL, move(VOLUME_ROOT, "a", b, "a"));
    EXPECT(EISDIR, move(VOLUME_ROOT, "file", VOLUME_ROOT, "empty"));
    EXPECT(ENOTDIR, move(VOLUME_ROOT, "a", VOLUME_ROOT, "file"));
    EXPECT(ENOTDIR, move(VOLUME_ROOT, "a", file, "a"));
    EXPECT(ENOTEMPTY, move(VOLUME_ROOT, "empty", VOLUME_ROOT, "a"));
    EXPECT(ENOENT, move(VOLUME_ROOT, "absent", a, "x"));
    EXPECT(EEXIST,
           ASK(VOLUME_RENAME, a, .name = "b", .new_parent = VOLUME_ROOT, .new_name = "empty"));

    g_assert_cmpuint(move(a, "b", VOLUME_ROOT, "empty").stat.inode, ==, empty);
    EXPECT(ESTALE, ASK(VOLUME_MAKE, empty, .name = "x", .stat.mode = S_IFREG));
    EXPECT(0, move(VOLUME_ROOT, "a", b, "a"));
    EXPECT(EINVAL, move(VOLUME_ROOT, "empty", a, "loop"));
}

static void test_bad_requests(void)
{
    uint64_t file = make(VOLUME_ROOT, "file", S_IFREG);
    const char *const names[] = {"", ".", "..", "a/b"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        EXPECT(EINVAL, ASK(VOLUME_MAKE, VOLUME_ROOT, .name = names[i], .stat.mode = S_IFDIR));
    EXPECT(EPERM, ASK(VOLUME_MAKE, VOLUME_ROOT, .name = "disk", .stat.mode = S_IFBLK));
    EXPECT(EPERM, ASK(VOLUME_LINK, VOLUME_ROOT, .new_parent = VOLUME_ROOT, .new_name = "loop"));
    EXPECT(EISDIR, ASK(VOLUME_WRITE, VOLUME_ROOT, .data = bytes_of_text("x")));
    EXPECT(EFBIG, ASK(VOLUME_WRITE, file, .offset = UINT64_MAX, .data = bytes_of_text("x")));
    EXPECT(EINVAL, ASK(VOLUME_READ, file, .size = UINT64_MAX));
    EXPECT(ENOSYS, ASK(UINT32_MAX, file));

    Volume other;
    g_assert_true(volume_create(TENANT, "other", &other, NULL));
    VolumeRequest elsewhere = {.op = VOLUME_STAT, .inode = VOLUME_ROOT};
    g_strlcpy(elsewhere.volume, other.id, NAME_SIZE);
    EXPECT(ESTALE, ask(elsewhere));
    g_assert_true(volume_delete(&other, NULL));
}

static void test_limits_and_failed_writes(void)
{
    g_autofree uint8_t *block = g_malloc0(MIB);
    uint64_t file = make(VOLUME_ROOT, "file", S_IFREG);
    for (unsigned i = 0; i <= config.volume_mib; i++)
        EXPECT(i < config.volume_mib ? 0 : ENOSPC,
               ASK(VOLUME_WRITE, file, .offset = i * MIB, .data = BYTES(block, MIB)));
    EXPECT(0, ASK(VOLUME_WRITE, file, .data = bytes_of_text("a")));
    storage_fails = true;
    EXPECT(ENOSPC, ASK(VOLUME_WRITE, file, .data = BYTES(block, MIB)));
    storage_fails = false;
    g_assert_cmpint(*ASK(VOLUME_READ, file, .size = 1).data.data, ==, 'a');

    for (unsigned i = 1; i <= config.volume_files; i++)
        EXPECT(i < config.volume_files ? 0 : ENOSPC,
               ASK(VOLUME_LINK, file, .new_parent = VOLUME_ROOT, .new_name = (char[]){(char)i, 0}));
    collect(0);
    assert_usage(config.volume_mib * MIB, config.volume_files, config.volume_mib);
}

static void test_a_block_cut_short_counts_whole(void)
{
    g_autofree uint8_t *block = g_malloc0(MIB);
    uint64_t file = make(VOLUME_ROOT, "file", S_IFREG);
    for (unsigned i = 0; i <= config.volume_mib; i++) {
        EXPECT(i < config.volume_mib ? 0 : ENOSPC,
               ASK(VOLUME_WRITE, file, .offset = i * MIB, .data = BYTES(block, MIB)));
        EXPECT(0, ASK(VOLUME_SET, file, .flags = VOLUME_SET_SIZE, .stat.size = i * MIB + 1));
    }
    EXPECT(0, ASK(VOLUME_SET, file, .flags = VOLUME_SET_SIZE));
    collect(0);
    assert_usage(0, 1, 0);
}

static void test_a_long_file_goes_in_parts(void)
{
    const unsigned blocks = 2 * CONTENT_BLOCKS_OF_CUT + 2;
    uint64_t file = make(VOLUME_ROOT, "file", S_IFREG);
    for (uint64_t i = 0; i < blocks; i++)
        EXPECT(0, ASK(VOLUME_WRITE, file, .offset = i * MIB, .data = bytes_of_text("xy")));
    Volume before, after;
    g_assert_true(volume_get(NULL, volume.id, &before, NULL));
    VolumeRequest cut = {
        .op = VOLUME_SET, .id = ++last_id, .inode = file, .flags = VOLUME_SET_SIZE, .stat.size = 1};
    g_assert_cmpuint(ask(cut).stat.size, ==, 1);
    g_assert_true(volume_get(NULL, volume.id, &after, NULL));
    g_assert_cmpuint(after.revision - before.revision, ==, 3);
    collect(0);
    assert_usage(MIN_CHARGE, 1, 1);

    for (uint64_t i = 1; i < blocks; i++)
        EXPECT(0,
               ASK(VOLUME_WRITE, file, .slot = 1, .offset = i * MIB, .data = bytes_of_text("xy")));
    g_assert_cmpuint(ask(cut).stat.size, ==, (blocks - 1) * MIB + 2);
    EXPECT(0, ASK(VOLUME_REMOVE, VOLUME_ROOT, .name = "file"));
    collect(LATER_MS);
    assert_usage(0, 0, 0);
}

static void test_collection(void)
{
    uint64_t top = make(VOLUME_ROOT, "top", S_IFDIR), below = make(top, "below", S_IFDIR);
    uint64_t files[] = {make(below, "lost", S_IFREG), make(below, "linked", S_IFREG),
                        make(VOLUME_ROOT, "open", S_IFREG)};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        EXPECT(0, ASK(VOLUME_WRITE, files[i], .data = bytes_of_text("x")));
    EXPECT(0, ASK(VOLUME_LINK, files[1], .new_parent = VOLUME_ROOT, .new_name = "link"));
    EXPECT(0, ASK(VOLUME_REMOVE, VOLUME_ROOT, .name = "top", .flags = VOLUME_RECURSIVE));
    EXPECT(0, ASK(VOLUME_REMOVE, VOLUME_ROOT, .name = "open", .data = BYTES(files, sizeof files)));
    collect(LATER_MS);
    assert_usage(2 * MIN_CHARGE, 2, 2);
    EXPECT(ESTALE, ASK(VOLUME_STAT, files[0]));

    EXPECT(0, ASK(VOLUME_RELEASE, files[2]));
    collect(0);
    assert_usage(2 * MIN_CHARGE, 2, 2);
    collect(INODE_REMOVAL_GRACE_MS);
    assert_usage(MIN_CHARGE, 1, 1);
    g_hash_table_remove_all(pieces);
    EXPECT(EIO, ASK(VOLUME_READ, files[1], .size = 1));
}

static void test_a_download_outlasts_its_folder(void)
{
    uint64_t folder = make(VOLUME_ROOT, "folder", S_IFDIR), file = make(folder, "file", S_IFREG);
    EXPECT(0, ASK(VOLUME_REMOVE, VOLUME_ROOT, .name = "folder", .flags = VOLUME_RECURSIVE));
    g_assert_true(volume_ask(&volume, (VolumeRequest){.op = VOLUME_RELEASE, .inode = folder},
                             &(VolumeStat){0}, NULL, NULL));
    collect(0);
    EXPECT(ESTALE, ASK(VOLUME_STAT, folder));
    EXPECT(0, ASK(VOLUME_READ, file, .size = 1));
    collect(INODE_USE_GRACE_MS / 2);
    EXPECT(0, ASK(VOLUME_READ, file, .size = 1));
}

static void assert_found(const char *path, const char *expected)
{
    g_auto(VolumePath) found = {0};
    g_autoptr(GError) error = NULL;
    bool exists = volume_path_find(&volume, path, true, NULL, &found, &error);
    g_assert_cmpstr(exists ? found.path : error->message, ==, expected);
}

static void test_paths(void)
{
    uint64_t a = make(VOLUME_ROOT, "a", S_IFDIR);
    const char *const links[][2] = {
        {"up", ".."}, {"out", "../.."}, {"root", "/"}, {"self", "self"}};
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        EXPECT(0, ASK(VOLUME_MAKE, a, .name = links[i][0], .stat.mode = S_IFLNK,
                      .data = bytes_of_text(links[i][1])));
    assert_found("a/.././/a/up/a/new", "/a/new");
    assert_found("/a/up", "/");
    assert_found("/a/out/x", "it leads out of the volume");
    assert_found("/a/root", "it leads out of the volume");
    assert_found("/a/self", g_strerror(ELOOP));
    assert_found("/a/absent/x", g_strerror(ENOENT));
}

/* Each test has a volume of its own, of which no row or piece may be left. */
static void run_test(const void *test)
{
    static bool opened;
    if (!opened) {
        g_auto(Transaction) transaction = {0};
        g_assert_true(store_open("space.db", NULL) && store_add_key("hash", TENANT, NULL));
        store_insert(&transaction, &sandbox);
        g_assert_true(transaction_commit(&transaction, false, NULL));
    }
    opened = true;
    g_assert_true(volume_create(TENANT, "volume", &volume, NULL));
    VolumeMount mount = {0};
    g_strlcpy(mount.volume, volume.id, NAME_SIZE);
    sandbox.mounts = message_list_add(&volume_mount_schema, &mount, &mounts);

    ((void (*)(void))test)();

    uint64_t rows = 1;
    g_assert_true(volume_delete(&volume, NULL));
    EXPECT(ESTALE, ASK(VOLUME_STAT, VOLUME_ROOT));
    collect(0);
    g_assert_true(select_number(
        (DbStatement){
            "SELECT COUNT(*) FROM (SELECT id FROM volumes"
            " UNION SELECT volume FROM volume_inodes UNION SELECT volume FROM volume_names"
            " UNION SELECT volume FROM volume_blocks UNION SELECT volume FROM volume_holds"
            " UNION SELECT name FROM blob_expiries)"},
        &rows, NULL));
    g_assert_cmpuint(rows + g_hash_table_size(pieces), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
    control.config = &config;
    pieces =
        g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, (GDestroyNotify)g_bytes_unref);
    sandbox = (Sandbox){.execution.sandbox = "sandbox", .tenant = TENANT};
    g_test_add_data_func("/volume/contents", test_contents_match_a_model, run_test);
    g_test_add_data_func("/volume/repeat", test_a_repeat_changes_nothing, run_test);
    g_test_add_data_func("/volume/renames", test_renames, run_test);
    g_test_add_data_func("/volume/bad-requests", test_bad_requests, run_test);
    g_test_add_data_func("/volume/limits", test_limits_and_failed_writes, run_test);
    g_test_add_data_func("/volume/cut-short", test_a_block_cut_short_counts_whole, run_test);
    g_test_add_data_func("/volume/long-file", test_a_long_file_goes_in_parts, run_test);
    g_test_add_data_func("/volume/collection", test_collection, run_test);
    g_test_add_data_func("/volume/download", test_a_download_outlasts_its_folder, run_test);
    g_test_add_data_func("/volume/paths", test_paths, run_test);
    return scratch_run_tests();
}
