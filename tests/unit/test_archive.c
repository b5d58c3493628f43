/* What is stored comes back exactly, or not at all. Needs root. */
#include <sys/stat.h>

#include "archive_model.h"
#include "node/extents.h"
#include "node/keyring.h"

#define MANIFEST STORED("a", "sandboxes/box/s")

static size_t random_below(GRand *random, size_t limit)
{
    return (size_t)g_rand_int_range(random, 0, (int)limit);
}

static void edit_at_random(Image *image, GRand *random)
{
    static const size_t scales[] = {100, 3 * PAGE, 12 * PAGE, MIB, 6 * MIB};
    if (random_below(random, 3) == 0)
        image_resize(image, 1 + random_below(random, 14 * MIB));
    size_t offset = 0;
    for (size_t edits = random_below(random, 40); edits > 0; edits--) {
        /* Edits come in clusters, so that runs of every kind and length meet. */
        offset += random_below(random, random_below(random, 4) ? 10 * PAGE : image->bytes->len);
        offset %= image->bytes->len;
        size_t scale = scales[random_below(random, random_below(random, 8) ? 3 : 5)];
        size_t size = 1 + random_below(random, MIN(scale, image->bytes->len - offset));
        size_t kind = random_below(random, 5);
        if (kind < 2)
            memset(image->bytes->data + offset, 0, size);
        if (kind == 0)
            punch_at(image->fd, offset, size);
        else if (kind < 3)
            image_flush(image, offset, size);
        else
            image_scribble(image, offset, size, g_rand_int(random));
    }
}

static void test_random_round_trips(const Guest *template)
{
    for (uint32_t seed = 0; seed < 40; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_auto(Guest) guest = guest_new(seed % 5 == 0 ? NULL : template, "a guest");
        if (seed % 5 == 0) {
            image_resize(&guest.memory, 8 * MIB);
            image_resize(&guest.disk, 9 * MIB + 1);
        }
        edit_at_random(&guest.memory, random);
        edit_at_random(&guest.disk, random);
        const Guest *base = seed % 7 == 0 ? NULL : template;
        put(NAME("a", "s"), &guest, base);
        assert_stored(NAME("a", "s"), &guest, base);
    }
    assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL);
    g_assert_cmpuint(count_listed("a"), ==, 1);
}

static void test_empty_parts(const Guest *template)
{
    g_auto(Guest) guest = {.memory.fd = -1, .disk = image_new(NULL)};
    put(NAME("a", "s"), &guest, template);
    assert_stored(NAME("a", "s"), &guest, template);
    g_assert_cmpuint(count_in(STORED("a", "chunks")), ==, 0);

    g_autoptr(GError) error = NULL;
    g_assert_false(try_fetch(NAME("a", "s"), template, template, &error));
    assert_failure(&error, STATUS_INVALID, "has no memory");
}

static void test_names(const Guest *template)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(archive_open(NAME("a", "s"), &error));
    assert_failure(&error, STATUS_NOT_FOUND, "nothing stored");
    g_assert_cmpuint(count_listed("a"), ==, 0);

    const ArchiveName bad[] = {NAME("..", "s"), NAME("a", "s/t"), NAME("a", ""), {"a", ".", "s"}};
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_assert_false(try_put(bad[i], template, NULL, &error));
        assert_failure(&error, STATUS_INVALID, "cannot name");
    }
    g_assert_cmpuint(count_in("objects"), ==, 0);

    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    put((ArchiveName){"a", "box2", "s"}, template, template);
    g_autoptr(GPtrArray) infos = archive_list("a", "box", NULL);
    g_assert_cmpuint(infos->len, ==, 1);
    g_assert_cmpmem(g_bytes_get_data(infos->pdata[0], NULL), g_bytes_get_size(infos->pdata[0]),
                    guest.info, strlen(guest.info));

    g_assert_false(archive_remove(ARCHIVE_TEMPLATE(TEMPLATE_ID), &error));
    assert_failure(&error, STATUS_INVALID, "template");
    g_assert_true(archive_remove(NAME("a", "s"), NULL));
    g_assert_false(archive_remove(NAME("a", "s"), &error));
    assert_failure(&error, STATUS_NOT_FOUND, "not in the object store");
    g_assert_null(archive_open(NAME("a", "s"), &error));
    assert_failure(&error, STATUS_NOT_FOUND, "not in the object store");
}

/* The sum of the inode numbers changes when a file is added or stored again. */
static struct stat sum_chunks(const char *folder)
{
    g_autoptr(GPtrArray) paths = paths_in(folder);
    struct stat sum = {0}, status;
    for (unsigned i = 0; i < paths->len; i++) {
        g_assert_no_errno(stat(paths->pdata[i], &status));
        sum.st_size += status.st_size;
        sum.st_ino += status.st_ino;
    }
    return sum;
}

static void test_only_differences_are_stored(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    image_flush(&guest.disk, 3 * MIB, MIB / 2);
    image_flush(&guest.disk, 8 * MIB, 2 * MIB);
    put(NAME("a", "s"), &guest, template);
    g_assert_cmpuint(count_in(STORED("a", "chunks")), ==, 3);
    struct stat first = sum_chunks(STORED("a", "chunks"));
    g_assert_cmpint(first.st_size, <, 17 * PAGE);

    /* Neither for the same files again, nor for a copy that shares no block with the template. */
    put(NAME("a", "t"), &guest, template);
    image_flush(&guest.memory, 0, guest.memory.bytes->len);
    image_flush(&guest.disk, 3 * MIB, 2 * MIB);
    put(NAME("a", "u"), &guest, template);
    g_assert_cmpuint(sum_chunks(STORED("a", "chunks")).st_ino, ==, first.st_ino);
    assert_stored(NAME("a", "u"), &guest, template);
}

static uint64_t unshared_after_fetch(const ArchiveParts *template, int base)
{
    g_autoptr(Archived) archived = archive_open(NAME("a", "s"), NULL);
    auto_fd int disk = scratch_file(VOLUME, -1);
    auto_buffer Buffer devices = {0};
    uint64_t size;
    g_assert_true(archived_fetch(archived, template, -1, disk, &devices, NULL));
    g_assert_true(extents_differing_size(disk, base, &size, NULL));
    return size;
}

static void test_fetch_shares_blocks_and_makes_holes(const Guest *template)
{
    ArchiveParts base = parts_of(template);
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    g_assert_cmpuint(unshared_after_fetch(&base, base.disk), ==, 8 * PAGE);

    memset(guest.disk.bytes->data + 3 * MIB, 0, MIB / 2);
    image_flush(&guest.disk, 0, 3 * MIB + MIB / 2);
    put(NAME("a", "s"), &guest, template);
    g_assert_cmpuint(unshared_after_fetch(&base, -1), ==, MIB + MIB / 2);
}

static void test_unrelated_image_has_no_base(const Guest *template)
{
    g_auto(Guest) guest = guest_new(NULL, "a guest that booted");
    image_resize(&guest.disk, template->disk.bytes->len);
    image_scribble(&guest.disk, 9 * MIB, MIB, 7);
    put(NAME("a", "s"), &guest, template);
    g_assert_cmpuint(count_in(STORED("a", "chunks")), ==, 2);
    g_assert_cmpuint(unshared_after_fetch(NULL, -1), ==, MIB);
}

static void test_another_template_is_refused(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1), other = guest_new(template, "a rebuild");
    put(NAME("a", "s"), &guest, template);
    g_autoptr(GError) error = NULL;
    g_assert_false(try_put(NAME("a", "t"), &guest, &other, &error));
    assert_failure(&error, STATUS_CONFLICT, "another build");
    g_assert_false(try_fetch(NAME("a", "s"), &guest, &other, &error));
    assert_failure(&error, STATUS_CONFLICT, "another build");
    g_assert_false(try_fetch(NAME("a", "s"), &guest, NULL, &error));
    assert_failure(&error, STATUS_CONFLICT, "not the one");
}

static void test_tenants_are_apart(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    put(NAME("b", "s"), &guest, template);
    shell(
        "test $(find objects/tenants/[ab]/chunks -type f -printf '%%f\\n' | sort -u | wc -l) = 6");

    g_autoptr(GError) error = NULL;
    shell("cp " STORED("b", "sandboxes/box/s ") MANIFEST);
    g_assert_null(archive_open(NAME("a", "s"), &error));
    assert_failure(&error, STATUS_INTERNAL, "is damaged");
    shell("cp -r " STORED("b", "* ") STORED("a", ""));
    g_assert_null(archive_open(NAME("a", "s"), &error));
    assert_failure(&error, STATUS_INTERNAL, "data key");
    assert_stored(NAME("b", "s"), &guest, template);
}

/* Compression alone leaves a text amid noise as it is. */
static void test_no_plaintext(const Guest *template)
{
    static const char secret[] = "a secret of the guest";
    g_auto(Guest) guest = guest_edited(template, 1);
    memcpy(guest.memory.bytes->data + 2 * PAGE, secret, sizeof secret);
    image_flush(&guest.memory, 2 * PAGE, sizeof secret);
    put(NAME("a", "s"), &guest, template);
    shell("status=0; grep -rq -e '%s' -e 'info of' -e 'devices of' objects || status=$?;"
          "test $status = 1",
          secret);
}

static void flip(const char *path, off_t offset, uint8_t bits)
{
    auto_fd int fd = open(path, O_RDWR | O_CLOEXEC);
    offset += offset < 0 ? lseek(fd, 0, SEEK_END) : 0;
    uint8_t byte;
    g_assert_cmpint(pread(fd, &byte, 1, offset), ==, 1);
    write_at(fd, (size_t)offset, BYTES(&(uint8_t){byte ^ bits}, 1));
}

typedef struct {
    const char *command; /* on $f, with $other an object of its kind; NULL to flip bits */
    off_t offset;
    uint8_t bits;
    Status status;
    const char *words;
} Damage;

static const Damage damages[] = {
    {NULL, 0, 1, STATUS_INTERNAL, "is damaged"},
    {NULL, 4, 1, STATUS_INTERNAL, "is damaged"},
    {NULL, 4, 3, STATUS_UNSUPPORTED, "version 2, from a later release"},
    {NULL, 10, 1, STATUS_INTERNAL, "is damaged"},
    {NULL, 30, 1, STATUS_INTERNAL, "is damaged"},
    {NULL, -1, 1, STATUS_INTERNAL, "is damaged"},
    {"truncate -s -1 $f", .status = STATUS_INTERNAL, "is damaged"},
    {"truncate -s 0 $f", .status = STATUS_INTERNAL, "is damaged"},
    {"truncate -s 1G $f", .status = STATUS_INTERNAL, "is damaged"},
    {"cp $other $f", .status = STATUS_INTERNAL, "is damaged"},
    {"rm $f", .status = STATUS_INTERNAL, "is missing"},
};

static void inflict(const Damage *damage, const char *path, const char *other)
{
    if (damage->command)
        shell("f=%s other=%s; %s", path, other, damage->command);
    else
        flip(path, damage->offset, damage->bits);
}

/* Damages each chunk in each way. The next put must not rely on it, and so mends it. */
static void damage_chunks(const char *folder, ArchiveName name, const Guest *model,
                          const Guest *base, const Guest *guest, const Guest *template)
{
    g_autoptr(GPtrArray) paths = paths_in(folder);
    g_assert_cmpuint(paths->len, >=, 3);
    for (size_t i = 0; i < G_N_ELEMENTS(damages) * paths->len; i++) {
        const Damage *damage = &damages[i / paths->len];
        inflict(damage, paths->pdata[i % paths->len], paths->pdata[(i + 1) % paths->len]);
        g_autoptr(GError) error = NULL;
        g_assert_false(try_fetch(name, model, base, &error));
        assert_failure(&error, damage->status, damage->words);
        put(NAME("a", "t"), guest, template);
        assert_stored(name, model, base);
    }
}

static void test_damaged_chunks(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    damage_chunks(STORED("a", "chunks"), NAME("a", "s"), &guest, template, &guest, template);
    damage_chunks(STORED("_templates", "chunks"), ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL,
                  &guest, template);
}

static void test_put_mends_unnoticed_damage(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    g_autoptr(GPtrArray) paths = paths_in(STORED("a", "chunks"));
    flip(paths->pdata[0], 30, 1);
    shell("truncate -s -1 " STORED("_templates", "chunks/*"));
    put(NAME("a", "t"), &guest, template);
    assert_stored(NAME("a", "t"), &guest, template);
    assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL);

    flip(STORED("_templates", "sandboxes/_templates/" TEMPLATE_ID), 30, 1);
    put(NAME("a", "t"), &guest, template);
    assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL);
}

static void test_damaged_manifest(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "t"), &guest, template);
    /* A manifest that is missing is no snapshot. */
    for (size_t i = 0; i < G_N_ELEMENTS(damages) - 1; i++) {
        put(NAME("a", "s"), &guest, template);
        inflict(&damages[i], MANIFEST, STORED("a", "sandboxes/box/t"));
        g_autoptr(GError) error = NULL;
        g_assert_null(archive_open(NAME("a", "s"), &error));
        assert_failure(&error, damages[i].status, damages[i].words);
        g_assert_cmpuint(count_listed("a"), ==, 1);
    }
    g_assert_true(archive_remove(NAME("a", "s"), NULL));
}

static void assert_locked_out(const Guest *guest, Status status, const char *words)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(archive_open(NAME("a", "s"), &error));
    assert_failure(&error, status, words);
    g_assert_null(archive_list("a", "box", &error));
    assert_failure(&error, status, words);
    g_assert_false(try_put(NAME("a", "t"), guest, NULL, &error));
    assert_failure(&error, status, words);
    g_assert_false(collector_run(&error));
    assert_failure(&error, status, words);
}

static void test_damaged_keys(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    shell("cp " STORED("a", "key") " record; head -c 32 /dev/urandom >wrong; : >short");
    for (size_t i = 0; i < G_N_ELEMENTS(damages); i++) {
        inflict(&damages[i], STORED("a", "key"), STORED("_templates", "key"));
        assert_locked_out(&guest, damages[i].status, damages[i].words);
        shell("cp record " STORED("a", "key"));
    }

    g_autoptr(GError) error = NULL;
    g_assert_false(keyring_load_local_key("short", &error));
    assert_failure(&error, STATUS_INVALID, "is not 32 bytes");
    g_assert_true(keyring_load_local_key("wrong", NULL));
    assert_locked_out(&guest, STATUS_INTERNAL, "another storage key");
    g_assert_true(keyring_load_local_key("key", NULL));
    assert_stored(NAME("a", "s"), &guest, template);
}

static void test_failing_store(const Guest *template)
{
    static const struct {
        const char *options;
        Status status;
        const char *words;
    } faults[] = {
        {"ro", STATUS_UNAVAILABLE, "Read-only file system"},
        {"size=6m", STATUS_NO_SPACE, "No space left"},
    };
    g_auto(Guest) earlier = guest_edited(template, 1), later = guest_edited(template, 2);
    image_scribble(&later.disk, 8 * MIB, 4 * MIB, 3);
    put(NAME("a", "s"), &earlier, template);

    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        shell("mount -o remount,%s objects", faults[i].options);
        g_autoptr(GError) error = NULL;
        g_assert_false(try_put(NAME("a", "s"), &later, template, &error));
        assert_failure(&error, faults[i].status, faults[i].words);
        g_assert_false(try_put(NAME("a", "t"), &later, template, &error));
        assert_failure(&error, faults[i].status, faults[i].words);
        assert_stored(NAME("a", "s"), &earlier, template);
        g_assert_cmpuint(count_listed("a"), ==, 1);

        shell("mount -o remount,rw,size=100m objects");
        collect();
        g_assert_cmpuint(count_in(STORED("a", "chunks")), ==, 3);
        g_assert_cmpuint(count_in("objects"), ==, 1);
    }
    put(NAME("a", "s"), &later, template);
    assert_stored(NAME("a", "s"), &later, template);
}

int main(int argc, char **argv)
{
    static const ArchiveTest tests[] = {
        {"/round-trip/random-edits", test_random_round_trips},
        {"/round-trip/empty-parts", test_empty_parts},
        {"/round-trip/names", test_names},
        {"/size/only-differences-are-stored", test_only_differences_are_stored},
        {"/size/fetch-shares-blocks-and-makes-holes", test_fetch_shares_blocks_and_makes_holes},
        {"/size/unrelated-image-has-no-base", test_unrelated_image_has_no_base},
        {"/template/another-is-refused", test_another_template_is_refused},
        {"/secrecy/tenants-are-apart", test_tenants_are_apart},
        {"/secrecy/no-plaintext", test_no_plaintext},
        {"/damage/chunks", test_damaged_chunks},
        {"/damage/put-mends-what-is-unnoticed", test_put_mends_unnoticed_damage},
        {"/damage/manifest", test_damaged_manifest},
        {"/damage/keys", test_damaged_keys},
        {"/store/failing", test_failing_store},
    };
    g_test_init(&argc, &argv, NULL);
    return run_archive_tests(tests, G_N_ELEMENTS(tests));
}
