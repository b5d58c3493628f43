/* References, and images in archives. The end-to-end tests have registries and layers. */
#include <arpa/inet.h>

#include "base/fd.h"
#include "control/control.h"
#include "control/image/image.h"
#include "control/image/reference.h"

#define ZEROES "0000000000000000000000000000000000000000000000000000000000000000"

/* Shell functions. `blob` stores its input, and prints the start of a descriptor. */
#define PRELUDE                                                                                 \
    "cd $(mktemp -d); trap 'rm -r $PWD' EXIT; mkdir -p blobs/sha256\n"                          \
    "blob() { t=$(mktemp -p .); cat >$t; sum=$(sha256sum <$t | cut -c-64)\n"                    \
    "  mv $t blobs/sha256/$sum; echo '{\"digest\":\"sha256:'$sum'\"'; }\n"                      \
    "config() { echo '{\"os\":\"linux\",\"architecture\":\"'${2:-amd64}'\",\"rootfs\":{},'\\\n" \
    "  '\"config\":{\"User\":\"'$1'\",\"Env\":[\"A=b c\",\"bad\",7],\"Cmd\":null}}'; }\n"       \
    "image() { echo '{\"config\":'$(config \"$@\" | blob)'},\"layers\":[]}' | blob; }\n"        \
    "for_cpu() { echo ',\"platform\":{\"os\":\"linux\",\"architecture\":\"'$1'\",'\\\n"         \
    "  '\"variant\":\"'$2'\"}}'; }\n"                                                           \
    "named() { echo ',\"annotations\":{\"org.opencontainers.image.ref.name\":\"'$1'\"}}'; }\n"  \
    "index() { echo \"{\\\"manifests\\\":[$*]}\"; }\n"                                          \
    "saved() { config $1 >$1.json; echo '{\"Config\":\"'$1.json'\",\"RepoTags\":[\"'$2'\"]}'; }\n"

Control control;

static void test_references(void)
{
    static const char *const cases[][2] = {
        {"ubuntu", "hub library/ubuntu latest"},
        {" ubuntu:22.04\r\n", "hub library/ubuntu 22.04"},
        {"docker.io/python:3.13-slim", "hub library/python 3.13-slim"},
        {"e2bdev/base", "hub e2bdev/base latest"},
        {"localhost/a", "localhost a latest"},
        {"GHCR.io:443/a__b/c--d.e:V_1", "ghcr.io:443 a__b/c--d.e V_1"},
        {"[fd00::1]:5000/a", "[fd00::1]:5000 a latest"},
        {"a.b/c:tag@sha256:" ZEROES, "a.b c sha256:" ZEROES},
        {"", "its name must*"},
        {"Ubuntu", "its name must*"},
        {"a.b/../c", "its name must*"},
        {"a.b/c?d", "its name must*"},
        {"a.b/c\nd", "its name must*"},
        {"a:", "its tag must*"},
        {"a:b c", "its tag must*"},
        {"a.b:port/c", "its registry must*"},
        {"https://a.b/c", "*no scheme*"},
        {"a@sha256:12", "*is no digest*"},
        {"a@md5:" ZEROES, "*is no digest*"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Reference parts = {0};
        g_autoptr(GError) error = NULL;
        g_autofree char *result =
            reference_parse(cases[i][0], "hub", &parts, &error)
                ? g_strjoin(" ", parts.registry, parts.repository, parts.version, NULL)
                : g_strdup(error->message);
        if (!g_pattern_match_simple(cases[i][1], result))
            g_error("\"%s\" gives \"%s\"", cases[i][0], result);
        reference_clear(&parts);
    }
}

/* Opens the archive that `script` writes. `expected` matches the image's user, or the error. */
static void assert_opens(const char *script, const char *tag, const char *expected)
{
    g_autofree char *command = g_strconcat(PRELUDE "{ ", script, "; } | base64 -w0", NULL);
    const char *arguments[] = {"/bin/sh", "-ec", command, NULL};
    g_autofree char *output = NULL;
    g_assert_true(g_spawn_sync(NULL, (char **)arguments, NULL, G_SPAWN_DEFAULT, NULL, NULL, &output,
                               NULL, NULL, NULL));
    Bytes archive = BYTES(output, 0);
    if (*output)
        g_base64_decode_inplace(output, &archive.size);

    g_autoptr(GError) error = NULL;
    g_autoptr(Image) image = image_open_archive(source_of_bytes(&archive), tag, &error);
    const char *result = image ? image_config(image)->user : error->message;
    if (!g_pattern_match_simple(expected, result))
        g_error("\"%s\" gives \"%s\"", script, result);
    if (image) {
        TextList environment = image_config(image)->environment;
        g_assert_cmpmem(environment.data, environment.size, "A=b c", sizeof "A=b c");
    }
}

static void test_layout(void)
{
    const char *two = "index $(image a)$(named v1), $(image b)$(named v2) >index.json; tar -cz .";
    assert_opens("index $(image a)} >index.json; tar -c *", NULL, "a");
    assert_opens(two, "v2", "b");
    assert_opens(two, NULL, "*several images, so name one of: v1 v2");
    assert_opens(two, "v3", "*no image \"v3\", only: v1 v2");
}

static void test_platforms(void)
{
    assert_opens("index $(index $(image a arm64)$(for_cpu arm64), $(image b)$(for_cpu amd64 v3), "
                 "$(image c)$(for_cpu amd64) | blob)} >index.json; tar -c .",
                 NULL, "c");
    assert_opens("index $(image a)$(for_cpu s390x) >index.json; tar -c .", NULL,
                 "*not for linux/amd64, only for: linux/s390x");
    assert_opens("index $(image a arm64)} >index.json; tar -c .", NULL, "*it is for linux/arm64*");
}

static void test_docker_save(void)
{
    const char *two = "echo [$(saved a app:latest), $(saved b db:1)] >manifest.json; tar -c .";
    assert_opens(two, "app", "a");
    assert_opens(two, "db:1", "b");
    assert_opens(two, NULL, "*name one of: app:latest db:1");
    assert_opens("echo [$(saved a a)] >manifest.json; mv a.json blobs; ln -s blobs/a.json .\n"
                 "tar -c .",
                 NULL, "a");
}

static void test_damage(void)
{
    static const char *const cases[][2] = {
        {":", "*neither the index.json*"},
        {"seq 1000", "*no tar archive*"},
        {"echo { >index.json; tar -c .", "*index.json: it is not JSON*"},
        {"echo [] >manifest.json; tar -c .", "*holds no image"},
        {"echo [7] >manifest.json; tar -c .", "*a part with no digest"},
        {"head -c 5M /dev/zero >index.json; tar -cz .", "*larger than 4096 KiB"},
        {"index $(image a)} >index.json; tar -c index.json", "*has no file blobs/sha256/*"},
        {"index $(image a)} >index.json; sed -i s/linux/Linux/ blobs/*/*; tar -c .",
         "*its configuration: the content is damaged*"},
        {"index '{\"digest\":\"sha256:../..\"}' >index.json; tar -c .", "*is no digest*"},
        {"index $(echo '{\"fsLayers\":[]}' | blob)} >index.json; tar -c .", "*schema 1*"},
        {"d=$(image a); for i in 1 2 3 4; do d=$(index $d} | blob); done\n"
         "index $d} >index.json; tar -c .",
         "*nested*"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_opens(cases[i][0], NULL, cases[i][1]);
}

static atomic_bool abandoned;

/* Starts a manifest that never ends. Returns the connection. */
static void *stall(void *listener)
{
    int fd = accept(*(int *)listener, NULL, NULL);
    g_assert_true(fd_write_all(fd, bytes_of_text("HTTP/1.1 200 OK\r\n\r\n{"), NULL));
    abandoned = true;
    return GINT_TO_POINTER(fd);
}

static void test_abandoned(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto_fd int listener = socket(AF_INET, SOCK_STREAM, 0);
    g_assert_no_errno(bind(listener, (struct sockaddr *)&address, size));
    g_assert_no_errno(listen(listener, 1));
    g_assert_no_errno(getsockname(listener, (struct sockaddr *)&address, &size));
    g_autofree char *host = g_strdup_printf("127.0.0.1:%u", ntohs(address.sin_port));
    g_autofree char *reference = g_strconcat(host, "/a", NULL);
    control.config = &(Config){.allow_private = host, .plain_http_registries = host, .proxy = ""};

    GThread *registry = g_thread_new("registry", stall, &listener);
    g_autoptr(GError) error = NULL;
    g_assert_null(image_open_registry(reference, NULL, &abandoned, &error));
    g_assert_nonnull(strstr(error->message, "aborted"));
    close(GPOINTER_TO_INT(g_thread_join(registry)));
    control.config = NULL;
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/image/references", test_references);
    g_test_add_func("/image/layout", test_layout);
    g_test_add_func("/image/platforms", test_platforms);
    g_test_add_func("/image/docker-save", test_docker_save);
    g_test_add_func("/image/damage", test_damage);
    g_test_add_func("/image/abandoned", test_abandoned);
    return g_test_run();
}
