/* Archives from GNU tar, through the control plane's reader and the guest daemon's unpacker. */
#include <fcntl.h>
#include <sys/xattr.h>

#include "base/error.h"
#include "control/control.h"
#include "control/image/members.h"
#include "control/image/tar.h"
#include "guest/unpacker.h"
#include "wire/channel.h"

Control control;

static char *folder;

static void shell(const char *script)
{
    const char *arguments[] = {"/bin/sh", "-ec", script, NULL};
    int status;
    g_assert_true(g_spawn_sync(NULL, (char **)arguments, NULL, G_SPAWN_DEFAULT, NULL, NULL, NULL,
                               NULL, &status, NULL));
    if (status != 0)
        g_error("this has failed: %s", script);
}

static bool deliver(Bytes members, void *unpacker, GError **error)
{
    Failure failure;
    g_assert_cmpuint(members.size, <=, CHANNEL_CHUNK);
    return unpacker_add(unpacker, members, &failure) ||
           fail(error, failure.status, "%s", failure.message);
}

/* Runs `script` in a new folder, and unpacks what it writes into ./root. Returns any error. */
static char *try_unpack(const char *script, const UnpackCopy *copy)
{
    g_autofree char *command =
        g_strdup_printf("rm -rf from; mkdir from; cd from; { %s\n} >../archive", script);
    shell(command);
    g_autofree char *contents = NULL;
    size_t size;
    g_assert_true(g_file_get_contents("archive", &contents, &size, NULL));
    Bytes bytes = BYTES(contents, size);
    g_autoptr(Decompressor) decompressor = decompressor_new(source_of_bytes(&bytes));

    Unpacker *unpacker = unpacker_new(&(UnpackerPlan){open("root", O_DIRECTORY | O_CLOEXEC),
                                                      copy ? copy->destination : "/", !copy,
                                                      copy ? 7 : 0, copy ? 8 : 0});
    g_autoptr(GError) error = NULL;
    Failure failure;
    if (members_send(decompressor_source(decompressor), copy, (MemberSink){deliver, unpacker},
                     &error))
        g_assert_true(unpacker_finish(unpacker, &failure));
    unpacker_free(unpacker);
    return error ? g_strdup(error->message) : NULL;
}

static void unpack(const char *script, const UnpackCopy *copy)
{
    g_autofree char *problem = try_unpack(script, copy);
    g_assert_cmpstr(problem, ==, NULL);
}

static void refuse(const char *script, const UnpackCopy *copy, const char *reason)
{
    g_autofree char *problem = try_unpack(script, copy);
    if (!problem || !strstr(problem, reason))
        g_error("expected \"%s\", and got \"%s\"", reason, problem ? problem : "no error");
}

static void assert_tree(const char *format, const char *expected)
{
    g_autofree char *script = g_strdup_printf(
        "find root -mindepth 1 -printf '%s\\n' | LC_ALL=C sort | xargs >listing", format);
    g_autofree char *listing = NULL;
    shell(script);
    g_assert_true(g_file_get_contents("listing", &listing, NULL, NULL));
    g_assert_cmpstr(g_strchomp(listing), ==, expected);
}

static void test_round_trip(void)
{
    static const char *const formats[] = {"--format=gnu -z", "--format=pax"};
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        g_autofree char *script = g_strdup_printf(
            "mkdir -p a/b $(printf %%0200d 1); seq 200000 >a/b/large; : >a/empty; ln a/b/large "
            "hard\n"
            "echo x >$(printf %%0200d 1)/$(printf %%0200d 2); ln -s /nowhere link; mkfifo fifo\n"
            "touch $(printf 'caf\\303\\251 cafe\\314\\201 latin\\351'); mknod null c 1 3\n"
            "truncate -s 9M holes; echo x >>holes; truncate -s 20M holes\n"
            "echo x >setuid; chown -h 3000000:6 setuid link a; chmod 6755 setuid; chmod 1770 a\n"
            "find . -exec touch -hd @1000000 {} +; tar -c --sparse %s .",
            formats[i]);
        unpack(script, NULL);
        shell("list() { cd $1; find . -mindepth 1 -printf '%P %y %m %U:%G %n %T@ %l\\n' | sort; }\n"
              "[ \"$(list from)\" = \"$(list root)\" ]; diff -r -x fifo -x null -x link from root\n"
              "[ $(stat -c %t:%T root/null) = 1:3 ]; [ $(stat -c %b root/holes) -lt 100 ]");
    }
}

static void test_whiteouts(void)
{
    unpack("mkdir -p gone/deep opaque/old opaque/both kept; touch file gone/deep/x opaque/old/x "
           "opaque/both/old kept/x again; tar -c .",
           NULL);
    /* The whiteouts come after what they must not hide. */
    unpack("mkdir -p opaque/both absent; set again opaque/both/new opaque/.wh..wh..opq .wh.file "
           ".wh.gone .wh.again .wh.never absent/.wh.x; touch \"$@\"; tar -c \"$@\"",
           NULL);
    assert_tree("%P", "again kept kept/x opaque opaque/both opaque/both/new");
    unpack("touch .wh..wh..opq new; tar -c .wh..wh..opq new", NULL);
    assert_tree("%P", "new");
}

static void test_replacement(void)
{
    unpack("mkdir -p folder/x real; echo old >file; ln file twin; ln -s real link; touch becomes\n"
           "tar -c .",
           NULL);
    unpack("mkdir link becomes; touch folder link/x; echo new >file; tar -c .", NULL);
    assert_tree("%P:%y", "becomes:d file:f folder:f link/x:f link:d real:d twin:f");
    shell("grep -q old root/twin; grep -q new root/file");

    unpack("touch twin; ln twin later; tar -cf ../whole twin later; tar --delete twin <../whole",
           NULL);
    shell("[ root/later -ef root/twin ]; grep -q old root/later");
}

static void test_links_out_of_root(void)
{
    shell("mkdir outside; echo safe >outside/file");
    unpack("ln -s ../outside up; ln -s /made/here absolute; ln -s ../outside/file leaf; tar -c .",
           NULL);
    unpack("mkdir up absolute; set up/file absolute/x leaf; touch \"$@\"; tar -c \"$@\"", NULL);
    assert_tree("%P:%y", "absolute:l leaf:f made/here/x:f made/here:d made:d outside/file:f "
                         "outside:d up:l");
    unpack("mkdir up; touch up/.wh.file; tar -c up/.wh.file", NULL);
    refuse("tar -cP ../outside/file", NULL, "leads out of the archive");
    refuse("touch .wh...; tar -c .wh...", NULL, "names no file");
    shell("[ \"$(cat outside/*)\" = safe ]; [ ! -e root/outside/file ]");
}

static void test_attributes(void)
{
    static const uint8_t net_raw[20] = {1, 0, 0, 2, 0, 0x20};
    uint8_t value[64];
    shell("echo program >ping; chown 5:5 ping");
    g_assert_no_errno(setxattr("ping", "security.capability", net_raw, sizeof net_raw, 0));
    g_assert_no_errno(setxattr("ping", "trusted.overlay.origin", "x", 1, 0));
    unpack("tar -c --xattrs -C .. ping", NULL);
    ssize_t size = getxattr("root/ping", "security.capability", value, sizeof value);
    g_assert_cmpmem(value, size, net_raw, sizeof net_raw);
    g_assert_cmpint(getxattr("root/ping", "trusted.overlay.origin", value, sizeof value), <, 0);
}

static void test_copy(void)
{
    static const struct {
        UnpackCopy copy;
        const char *tree;
    } cases[] = {
        {{"src/a.js", "/old/new"}, "old/new:7:644 old:0:700"},
        {{"src/a.js", "/old"}, "old/a.js:7:644 old:0:700"},
        {{"./src/a.js", "/new/", .set_mode = true, 0600}, "new/a.js:7:600 new:7:755 old:0:700"},
        {{"src/sub/", "/old"}, "old/.wh.b:7:644 old:0:700"},
        {{"src/sub/.*", "/x/y"}, "old:0:700 x/y/.wh.b:7:644 x/y:7:755 x:7:755"},
    };
    const char *script = "mkdir -p src/sub; touch src/a.js src/sub/.wh.b src/subway\n"
                         "chmod -R u=rwX,go=rX .; tar -cz .";
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        shell("rm -r root; mkdir -p root/old; chmod 700 root/old");
        unpack(script, &cases[i].copy);
        assert_tree("%P:%U:%m", cases[i].tree);
    }
    unpack("touch [id].js; tar -c [id].js", &(UnpackCopy){"[id].js", "/page.js"});
    shell("[ -f root/page.js ]");
    refuse(script, &(UnpackCopy){"sr", "/"}, "hold no \"sr\"");
    refuse("touch old; tar -c old", &(UnpackCopy){".", "/"}, "'/old': Is a directory");

    shell("rm -r root; mkdir -p root/usr/bin; ln -s usr/bin root/bin");
    unpack("mkdir bin; touch bin/tool; tar -c .", &(UnpackCopy){".", "/"});
    assert_tree("%P:%y:%G", "bin:l:0 usr/bin/tool:f:8 usr/bin:d:0 usr:d:0");
}

/* A skippable frame, and then one with a single raw block. */
static void test_zstd(void)
{
    unpack("printf 'P*M\\30\\1\\0\\0\\0x(\\265/\\375\\0X\\1@\\1'; touch a; tar -c a", NULL);
    unpack("printf '(\\265/\\375\\0X\\1@\\1'; touch b; tar -c b", NULL);
    assert_tree("%P", "a b");
}

static void test_damage(void)
{
    unpack(":", NULL);
    unpack("head -c 1024 /dev/zero | gzip", NULL);
    refuse("seq 1000", NULL, "no tar archive");
    refuse("seq 100000 >a; tar -c a | head -c 100000", NULL, "damaged");
    refuse("seq 100000 >a; tar -cz a | head -c 100000", NULL, "damaged");
}

/* Each is a few KiB that would take the control plane's memory, or a worker for ever. */
static void test_bombs(void)
{
    refuse("seq 100000 >a; tar -cz a | gzip", NULL, "no tar archive");
    refuse("truncate -s 1M a; yes | head -c 6M >>a; tar -cf ../sparse --sparse --format=pax a\n"
           "{ head -c 1536 ../sparse; echo 100000000; yes 1 | head -c 6M; } | gzip",
           NULL, "4 MiB of headers");
    /* What a copy passes over is no header. */
    unpack("head -c 6M /dev/zero >a; touch b; tar -cz a b", &(UnpackCopy){"b", "/"});
}

static void run(const void *test)
{
    if (geteuid() != 0) {
        g_test_skip("needs root");
        return;
    }
    shell("rm -rf ./*; mkdir root");
    ((void (*)(void))test)();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    folder = g_dir_make_tmp("space-test-XXXXXX", NULL);
    g_assert_no_errno(chdir(folder));
    g_test_add_data_func("/unpack/round-trip", test_round_trip, run);
    g_test_add_data_func("/unpack/whiteouts", test_whiteouts, run);
    g_test_add_data_func("/unpack/replacement", test_replacement, run);
    g_test_add_data_func("/unpack/links-out-of-root", test_links_out_of_root, run);
    g_test_add_data_func("/unpack/attributes", test_attributes, run);
    g_test_add_data_func("/unpack/copy", test_copy, run);
    g_test_add_data_func("/unpack/damage", test_damage, run);
    g_test_add_data_func("/unpack/zstd", test_zstd, run);
    g_test_add_data_func("/unpack/bombs", test_bombs, run);
    int status = g_test_run();
    shell("rm -r \"$PWD\"");
    g_free(folder);
    return status;
}
