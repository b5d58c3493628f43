/* The collector takes all that is unused, and nothing else. Needs root. */
#include "archive_model.h"
#include "node/objects.h"
#include "node/pins.h"

#define WRITERS 4
#define ROUNDS 60
#define PATIENCE_S 60

/* Only the key of each tenant stays. */
static void assert_store_is_empty(void)
{
    shell("test -z \"$(find objects -mindepth 1 ! -name tenants ! -name key "
          "! -regex 'objects/tenants/[^/]*')\"");
}

static void await_gone(const char *path)
{
    g_autoptr(GTimer) timer = g_timer_new();
    while (access(path, F_OK) == 0) {
        g_assert_cmpfloat(g_timer_elapsed(timer, NULL), <, PATIENCE_S);
        g_usleep(20000);
    }
}

/* A version pins its `base`, is under its owner's key, and goes only when it is removed. */
static void test_versions(const Guest *template)
{
    g_auto(Guest) version = guest_edited(template, 1);
    g_auto(Guest) guest = guest_edited(&version, 2);
    ArchiveName own = archive_name_template("a", "version-1");
    ArchiveName shared = archive_name_template("a", "shared-1");
    put(own, &version, template);
    put(shared, &version, template);
    ArchiveParts parts = parts_of(&guest), base = parts_of(&version);
    g_assert_true(archive_put(NAME("a", "s"), &parts, own.snapshot, &base, NULL));
    g_assert_true(archive_put(NAME("b", "s"), &parts, shared.snapshot, &base, NULL));
    collect();
    g_assert_cmpuint(count_in(STORED("a", "chunks")), ==, 6);
    g_assert_cmpuint(count_in(STORED("b", "chunks")), ==, 3);
    g_assert_cmpuint(count_in(STORED("shared", "chunks")), ==, 3);
    g_assert_null(archive_open(archive_name_template("b", own.snapshot), NULL));

    g_assert_true(archive_remove(NAME("a", "s"), NULL) && archive_remove(NAME("b", "s"), NULL));
    collect();
    assert_stored(own, &version, template);
    assert_stored(archive_name_template("b", shared.snapshot), &version, template);
    assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL);

    g_assert_true(archive_remove(own, NULL) && archive_remove(shared, NULL));
    collect();
    assert_store_is_empty();
}

static void test_shared_objects(const Guest *template)
{
    g_auto(Guest) one = guest_edited(template, 1), two = guest_edited(template, 2);
    put(NAME("a", "s"), &one, template);
    put(NAME("a", "t"), &one, template);
    put(NAME("a", "u"), &two, template);
    put(NAME("b", "s"), &two, template);
    g_assert_true(archive_remove(NAME("a", "s"), NULL));
    collect();
    g_assert_cmpuint(count_in(STORED("a", "chunks")), ==, 6);
    assert_stored(NAME("a", "t"), &one, template);

    put(NAME("a", "t"), &two, template);
    collect();
    g_assert_cmpuint(count_in(STORED("a", "chunks")), ==, 3);

    g_assert_true(archive_remove(NAME("a", "t"), NULL) && archive_remove(NAME("a", "u"), NULL));
    collect();
    g_assert_cmpuint(count_in(STORED("a", "")), ==, 1);
    assert_stored(NAME("b", "s"), &two, template);
    assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL);

    g_assert_true(archive_remove(NAME("b", "s"), NULL));
    shell("echo >objects/.draft-of-a-process-that-crashed; mkdir -p " STORED("a", "sandboxes/x"));
    collect();
    assert_store_is_empty();
}

static void test_open_snapshot_stays(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    Archived *snapshot = archive_open(NAME("a", "s"), NULL);
    g_assert_true(archive_remove(NAME("a", "s"), NULL));

    /* The thread has then served the removal, and only the close can wake it again. */
    await_gone(STORED("a", "sandboxes"));
    collect();
    g_assert_true(try_fetch_open(snapshot, &guest, template, NULL));
    assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL);

    archived_close(snapshot);
    await_gone(STORED("_templates", "chunks"));
    collect();
    assert_store_is_empty();
}

static void test_failed_put_wakes_it(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    shell("mount -o remount,size=%zu objects", MIB + MIB / 2);
    g_assert_false(try_put(NAME("a", "s"), &guest, template, NULL));
    await_gone(STORED("_templates", "chunks"));
    collect();
    assert_store_is_empty();
}

static void test_unreadable_manifest(const Guest *template)
{
    g_auto(Guest) guest = guest_edited(template, 1);
    put(NAME("a", "s"), &guest, template);
    put(NAME("b", "s"), &guest, template);
    shell("f=%s; cp $f manifest; truncate -s -1 $f", STORED("a", "sandboxes/box/s"));
    g_assert_true(archive_remove(NAME("b", "s"), NULL));

    g_autoptr(GError) error = NULL;
    g_assert_false(collector_run(&error));
    assert_failure(&error, STATUS_INTERNAL, "a/sandboxes/box/s is damaged");
    g_assert_cmpuint(count_in(STORED("b", "chunks")), ==, 0);

    shell("cp manifest draft; mv draft " STORED("a", "sandboxes/box/s"));
    assert_stored(NAME("a", "s"), &guest, template);
    assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), template, NULL);
}

typedef struct {
    const Guest *template, *guests;
    unsigned number;
} Writer;

static int writers_left = WRITERS;

/* All writers store the same two guests, so each put meets chunks that have just become unused. */
static void *write_and_remove(void *data)
{
    const Writer *writer = data;
    g_autofree char *snapshot = g_strdup_printf("s%u", writer->number);
    ArchiveName name = NAME("a", snapshot);
    g_autoptr(GRand) random = g_rand_new_with_seed(writer->number);
    for (int round = 0; round < ROUNDS; round++) {
        const Guest *guest = &writer->guests[g_rand_boolean(random)];
        put(name, guest, writer->template);
        g_assert_cmpuint(count_listed("a"), >=, 1);
        g_autoptr(Archived) archived = archive_open(name, NULL);
        g_assert_nonnull(archived);
        if (round % 4 != 0)
            g_assert_true(archive_remove(name, NULL));
        g_autoptr(GError) error = NULL;
        try_fetch_open(archived, guest, writer->template, &error);
        g_assert_no_error(error);
        assert_stored(ARCHIVE_TEMPLATE(TEMPLATE_ID), writer->template, NULL);
    }
    g_atomic_int_add(&writers_left, -1);
    return NULL;
}

static void test_concurrent_use(const Guest *unused)
{
    g_auto(Guest) template = guest_new(NULL, "a small template");
    image_resize(&template.disk, 16 * PAGE);
    image_scribble(&template.disk, 0, 16 * PAGE, 1);
    Guest guests[] = {guest_new(&template, "one"), guest_new(&template, "two")};
    for (unsigned i = 0; i < G_N_ELEMENTS(guests); i++)
        image_scribble(&guests[i].disk, 0, PAGE, 2 + i);

    Writer writers[WRITERS];
    GThread *threads[WRITERS];
    for (unsigned i = 0; i < WRITERS; i++) {
        writers[i] = (Writer){&template, guests, i};
        threads[i] = g_thread_new("writer", write_and_remove, &writers[i]);
    }
    while (g_atomic_int_get(&writers_left) > 0)
        collect();
    for (unsigned i = 0; i < WRITERS; i++)
        g_thread_join(threads[i]);
    collect();
    assert_store_is_empty();
    for (unsigned i = 0; i < G_N_ELEMENTS(guests); i++)
        guest_clear(&guests[i]);
}

static unsigned releases;

static void count_release(void)
{
    releases++;
}

/* Plays a collector that marked before a whole put, and sweeps after it. */
static void test_put_during_collection(void)
{
    if (geteuid() != 0) {
        g_test_skip("needs root");
        return;
    }
    shell("mkdir lone-store");
    g_assert_true(objects_open("lone-store", NULL));
    g_assert_true(objects_put("a/chunk", NO_BYTES, OBJECT_DURABLE, NULL));

    pins_begin_collection(count_release);
    Pins *pins = pins_new();
    pins_add(pins, "a/chunk");
    pins_free(pins);
    g_assert_true(pins_remove_unless_pinned("a/chunk", NULL));
    g_assert_cmpuint(count_in("lone-store/a"), ==, 1);
    pins_end_collection();
    g_assert_cmpuint(releases, ==, 1);

    pins_begin_collection(count_release);
    g_assert_true(pins_remove_unless_pinned("a/chunk", NULL));
    pins_end_collection();
    g_assert_cmpuint(count_in("lone-store/a"), ==, 0);
    g_assert_cmpuint(releases, ==, 1);
}

int main(int argc, char **argv)
{
    static const ArchiveTest tests[] = {
        {"/collector/shared-objects", test_shared_objects},
        {"/collector/versions", test_versions},
        {"/collector/open-snapshot-stays", test_open_snapshot_stays},
        {"/collector/failed-put-wakes-it", test_failed_put_wakes_it},
        {"/collector/unreadable-manifest", test_unreadable_manifest},
        {"/collector/concurrent-use", test_concurrent_use},
    };
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/pins/put-during-collection", test_put_during_collection);
    return run_archive_tests(tests, G_N_ELEMENTS(tests));
}
