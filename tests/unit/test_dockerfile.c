/* A Dockerfile and its context, up to the recipe and the tars that are sent. */
#include <archive.h>
#include <archive_entry.h>
#include <glib/gstdio.h>
#include <unistd.h>
#include <utime.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/word.h"
#include "cli/files.h"
#include "cli/template/order.h"

static void put_bytes(const char *path, const char *contents, size_t size)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_assert_no_errno(g_mkdir_with_parents(folder, 0755));
    g_assert_true(g_file_set_contents(path, contents, (gssize)size, NULL));
}

static void put(const char *path, const char *text)
{
    put_bytes(path, text, strlen(text));
}

static void enter_folder(char *fixture, const void *unused)
{
    g_autofree char *folder = g_dir_make_tmp("space-test-XXXXXX", NULL);
    g_assert_no_errno(chdir(folder));
}

static void leave_folder(char *fixture, const void *unused)
{
    g_autofree char *folder = g_get_current_dir();
    g_assert_no_errno(chdir("/"));
    g_assert_true(tree_remove(folder, NULL));
}

static Order order_with(const char *dockerfile, BuildOptions options)
{
    if (dockerfile)
        put("Dockerfile", dockerfile);
    Order order;
    g_autoptr(GError) error = NULL;
    order_make(&order, "name", ".", &options, &error);
    g_assert_no_error(error);
    return order;
}

static Order order_of(const char *dockerfile)
{
    return order_with(dockerfile, (BuildOptions){0});
}

static void append_words(GString *text, const char *title, const json_t *words)
{
    g_string_append(text, title);
    for (size_t i = 0; i < json_array_size(words); i++)
        g_string_append_printf(text, "|%s", json_string_value(json_array_get(words, i)));
    g_string_append_c(text, ';');
}

/* The image, each step and the commands, as TITLE|WORD|WORD; */
static void assert_recipe(const Order *order, const char *expected)
{
    g_autoptr(GString) text = g_string_new(NULL);
    append_words(text, reply_text(order->recipe, "fromImage"), NULL);
    const json_t *steps = json_object_get(order->recipe, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        append_words(text, reply_text(step, "type"), json_object_get(step, "args"));
    }
    for (const char **key = (const char *[]){"startCmd", "readyCmd", NULL}; *key; key++)
        if (json_object_get(order->recipe, *key))
            append_words(text, *key, json_object_get(order->recipe, *key));
    g_assert_cmpstr(text->str, ==, expected);
}

static void assert_members(const Order *order, unsigned index, const char *expected)
{
    auto_fd int fd = pack_open(order->packs->pdata[index], NULL);
    struct archive *tar = archive_read_new();
    archive_read_support_format_tar(tar);
    g_assert_cmpint(archive_read_open_fd(tar, fd, 4096), ==, ARCHIVE_OK);
    g_autoptr(GString) names = g_string_new(NULL);
    for (struct archive_entry *entry; archive_read_next_header(tar, &entry) == ARCHIVE_OK;)
        g_string_append_printf(
            names, "%s%s%s ", archive_entry_pathname(entry),
            archive_entry_filetype(entry) == AE_IFLNK ? ">" : "",
            archive_entry_filetype(entry) == AE_IFLNK ? archive_entry_symlink(entry) : "");
    archive_read_free(tar);
    g_assert_cmpstr(g_strchomp(names->str), ==, expected);
}

static void test_words(char *fixture, const void *unused)
{
    char *variables[] = {"A=one", "EMPTY=", NULL};
    static const struct {
        const char *word, *docker, *plain; /* NULL if it is refused */
    } cases[] = {
        {"$A/${A}x$Ax", "one/onex", "one/onex"},
        {"'$A' \"$A\"", "$A one", "'one' \"one\""},
        {"\\$A a\\ b \"\\\"\\n\"", "$A a b \"\\n", "$A a\\ b \"\\\"\\n\""},
        {"${EMPTY:-x}${EMPTY-y}${A:+$A}${NONE+z}", "xone", "xone"},
        {"${NONE:-${A}}", "one", "one"},
        {"5$ $$ $1 $(id)", "5$ $$ $1 $(id)", "5$ $$ $1 $(id)"},
        {"it's", NULL, "it's"},
        {"${A", NULL, NULL},
        {"${A:-", NULL, NULL},
        {"${A%e}", NULL, NULL},
        {"${NONE:?}", NULL, NULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *docker =
            word_expand(cases[i].word, (WordSyntax){'\\', true}, variables, NULL);
        g_autofree char *plain = word_expand(cases[i].word, (WordSyntax){'\\'}, variables, NULL);
        g_assert_cmpstr(docker, ==, cases[i].docker);
        g_assert_cmpstr(plain, ==, cases[i].plain);
    }
}

static void test_as_editors_save_it(char *fixture, const void *unused)
{
    const char *plain = "# syntax=docker/dockerfile:1\n\nfrom debian\n  Run a \\  \n# note\n\n\tb\n"
                        "RUN <<END\nprintf é\nEND\nENV A=1 \\\n B=2";
    const char *line_ends[] = {"\n", "\r\n", "\r"},
               *encodings[] = {"UTF-8", "UTF-16LE", "UTF-16BE"};
    for (size_t i = 0; i < 9; i++) {
        g_autoptr(GString) text = g_string_new(plain);
        g_string_replace(text, "\n", line_ends[i % 3], 0);
        g_string_prepend(text, i > 0 ? "\ufeff" : "");
        size_t size;
        g_autofree char *saved =
            g_convert(text->str, -1, encodings[i / 3], "UTF-8", NULL, &size, NULL);
        put_bytes("Dockerfile", saved, size);
        g_auto(Order) order = order_of(NULL);
        assert_recipe(&order,
                      "debian;EXEC|/bin/sh|-c|a \tb;EXEC|/bin/sh|-c|printf é\n;ENV|A|1|B|2;");
    }
}

static void test_instructions(char *fixture, const void *unused)
{
    static const char *const cases[][2] = {
        {"FROM a\nRUN [\"x\", \"y z\"]\nSHELL [\"bash\", \"-ec\"]\nRUN [ -e x ]",
         "a;EXEC|x|y z;EXEC|bash|-ec|[ -e x ];"},
        {"FROM a\nENV A  b  c\nENV B=\"x y\" C=$A\\ z", "a;ENV|A|b  c;ENV|B|\"x y\"|C|$A\\ z;"},
        {"#escape=`\nFROM a\nWORKDIR /x\\\nRUN b `\nc", "a;WORKDIR|/x\\;EXEC|/bin/sh|-c|b c;"},
        {"ARG V=1\nFROM --platform=$BUILDPLATFORM a:$V\nARG V TARGETARCH NONE",
         "a:1;ARG|V|'1';ARG|TARGETARCH|'amd64';"},
        {"FROM a AS one\nUSER x\nFROM b\nCOPY --from=one a b\nFROM ONE\nUSER y",
         "a;USER|x;USER|y;"},
        {"FROM a\nCMD x\nCMD [\"y\"]\nENTRYPOINT [\"z\"]\nHEALTHCHECK --retries=3 CMD up now",
         "a;startCmd|z|y;readyCmd|/bin/sh|-c|up now;"},
        {"FROM a\nRUN cat <<A <<-B >x\n1\nA\n\t2\n\tB",
         "a;EXEC|/bin/sh|-c|cat <<A <<-B >x\n1\nA\n2\nB;"},
        {"FROM a\nARG V=1\nCOPY --chmod=755 <<A <<'B' /d\n'$V' \\$V \\n\nA\n$V\nB",
         "a;ARG|V|1;FILE|A|/d/||755|'1' $V \\n\n;FILE|B|/d/||755|$V\n;"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Order) order = order_of(cases[i][0]);
        assert_recipe(&order, cases[i][1]);
    }

    g_auto(Order) bare = order_of("FROM a\nCMD x");
    g_auto(Order) own = order_of("FROM a\nENTRYPOINT []\nCMD x");
    g_auto(Order) replaced = order_with("FROM a\nCMD x", (BuildOptions){.start = "y"});
    g_assert_true(json_is_true(json_object_get(bare.recipe, "afterEntrypoint")));
    g_assert_null(json_object_get(own.recipe, "afterEntrypoint"));
    g_assert_null(json_object_get(replaced.recipe, "afterEntrypoint"));

    BuildOptions options = {.target = "first",
                            .arguments = (char *[]){"V=it's", "no_proxy=x", NULL}};
    g_auto(Order) order = order_with("FROM a AS first\nARG V=1\nFROM b", options);
    assert_recipe(&order, "a;ARG|no_proxy|'x';ARG|V|'it'\"'\"'s';");
}

static void test_refusals(char *fixture, const void *unused)
{
    static const char *const cases[][2] = {
        {"", "it has no FROM"},
        {"RUN x\nFROM a", "line 1: only ARG may come before FROM"},
        {"FROM a b", "line 1: write FROM"},
        {"FROM $NONE", "line 1: the image's name is empty"},
        {"FROM --platform=linux/arm64 a", "not linux/arm64"},
        {"FROM a\n\nRUM x", "line 3: RUM is no instruction"},
        {"FROM a\nRUN", "line 2: RUN needs an argument"},
        {"FROM a\nRUN <<END\nx", "line 2: no line ends the heredoc END"},
        {"FROM a\nRUN --mount=type=secret,id=x y", "RUN --mount=type=secret,id=x is not supported"},
        {"FROM a\nRUN --network=none y", "RUN --network is not supported"},
        {"FROM a\nFROM b\nCOPY --from=0 x y", "line 3: COPY --from is not supported"},
        {"FROM a\nADD https://example.test/x y", "a URL is not supported"},
        {"FROM a\nCOPY x", "needs a source and a destination"},
        {"FROM a\nCOPY missing y", "matches \"missing\""},
        {"FROM a\nCOPY ../../etc/passwd y", "matches \"../../etc/passwd\""},
        {"FROM a\nCOPY out/passwd y", "leads out of the context"},
        {"FROM a\nENV A", "not of the form NAME=value"},
        {"FROM a\nONBUILD RUN x", "ONBUILD is not supported"},
        {"FROM a\nRUN caf\xe9", "line 2 is not UTF-8"},
    };
    g_assert_no_errno(symlink("/etc", "out"));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        put("Dockerfile", cases[i][0]);
        g_auto(Order) order = {0};
        g_autoptr(GError) error = NULL;
        g_assert_false(order_make(&order, "name", ".", &(BuildOptions){0}, &error));
        if (!strstr(error->message, cases[i][1]))
            g_assert_cmpstr(error->message, ==, cases[i][1]);
    }
}

static void test_context(char *fixture, const void *unused)
{
    const char *files[] = {"a.txt",    "b.txt",     "é.md",        "src/x.c",  "src/deep/y.o",
                           "logs/old", "logs/keep", ".git/config", "src/a.txt"};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        put(files[i], "text");
    g_assert_no_errno(symlink("x.c", "src/link"));
    put(".dockerignore",
        "\ufeff**/*.o\r\n# a.txt\r\n\r\n/.git/ \r\nlogs\r\n!logs/k*\r\n[b-c].txt\r\n?ockerfile");
    g_auto(Order) order = order_of("FROM a\nCOPY . /app\nCOPY src/link /one\nCOPY *.txt s?c to\n"
                                   "ENV D=src\nCOPY --chown=me [\"$D/deep\", \"x y\"]");
    assert_recipe(&order,
                  "a;COPY|.|/app||;COPY|link|/one||;COPY|.|to/||;ENV|D|src;COPY|.|x y|me|;");
    assert_members(
        &order, 0,
        "./ .dockerignore a.txt logs/keep src/ src/a.txt src/deep/ src/link>x.c src/x.c é.md");
    assert_members(&order, 1, "link");
    assert_members(&order, 2, "a.txt ./ a.txt deep/ link>x.c x.c");
    assert_members(&order, 3, "./");
}

static char *hash_of_folder(void)
{
    g_auto(Order) order = order_of("FROM a\nCOPY d /d");
    return g_strdup(((Pack *)order.packs->pdata[0])->hash);
}

static void test_hash(char *fixture, const void *unused)
{
    put("d/file", "one");
    g_autofree char *first = hash_of_folder();
    g_assert_no_errno(utime("d/file", &(struct utimbuf){1, 1}));
    g_autofree char *touched = hash_of_folder();
    g_assert_no_errno(chmod("d/file", 0755));
    g_autofree char *executable = hash_of_folder();
    g_assert_cmpstr(first, ==, touched);
    g_assert_cmpstr(first, !=, executable);

    g_auto(Order) order = order_of(NULL);
    put("d/file", "two");
    g_autoptr(GError) error = NULL;
    g_assert_cmpint(pack_open(order.packs->pdata[0], &error), ==, -1);
    g_assert_error(error, SPACE_ERROR, STATUS_CONFLICT);
}

static void test_add_unpacks(char *fixture, const void *unused)
{
    put("d/file", "text");
    int status;
    g_assert_true(g_spawn_command_line_sync("tar czf d.tgz d", NULL, NULL, &status, NULL));
    g_assert_cmpint(status, ==, 0);
    g_auto(Order) order = order_of("FROM a\nADD d.tgz /x\nCOPY d.tgz /x\nADD d/file /x");
    assert_recipe(&order, "a;COPY|.|/x||;COPY|d.tgz|/x||;COPY|file|/x||;");
    assert_members(&order, 0, "d/ d/file");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
#define ADD(name) \
    g_test_add("/dockerfile/" #name, char, NULL, enter_folder, test_##name, leave_folder)
    ADD(words);
    ADD(as_editors_save_it);
    ADD(instructions);
    ADD(refusals);
    ADD(context);
    ADD(hash);
    ADD(add_unpacks);
    return g_test_run();
}
