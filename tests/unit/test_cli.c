/* What the space command does to folders, addresses and keys. Most of it needs root. */
#include <glib/gstdio.h>
#include <openssl/x509_vfy.h>
#include <unistd.h>

#include "base/certificate.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/access.h"
#include "cli/files.h"
#include "cli/keys.h"
#include "cli/tool.h"

static void put(const char *path, const char *text)
{
    g_assert_true(g_file_set_contents(path, text, -1, NULL));
}

static char *get(const char *path)
{
    char *text = NULL;
    g_assert_true(g_file_get_contents(path, &text, NULL, NULL));
    return text;
}

static Address parsed(const char *text)
{
    Address address;
    g_assert_true(address_parse(&address, text, NULL));
    return address;
}

static void test_address_forms(void)
{
    static const struct {
        const char *text;
        bool loopback, wildcard;
    } good[] = {
        {"127.0.0.1:3000", true, false}, {"127.9.9.9:0", true, false},
        {"[::1]:65535", true, false},    {"0.0.0.0:80", false, true},
        {"[::]:80", false, true},        {"192.0.2.1:80", false, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        Address address = parsed(good[i].text);
        g_autofree char *text = address_format(&address);
        g_assert_cmpstr(text, ==, good[i].text);
        g_assert_cmpint(address.loopback, ==, good[i].loopback);
        g_assert_cmpint(address.wildcard, ==, good[i].wildcard);
    }

    static const char *const bad[] = {
        "", "3000", ":3000", "127.0.0.1", "127.0.0.1:", "127.0.0.1:65536", "::1:80", "[::1]:80\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_false(address_parse(&(Address){0}, bad[i], &error));
        g_assert_error(error, SPACE_ERROR, STATUS_INVALID);
    }
}

static void test_address_busy(void)
{
    g_autoptr(GError) error = NULL;
    Address address = parsed("127.0.0.1:0");
    auto_fd int first = address_listen(&address, NULL);
    g_assert_cmpint(first, >=, 0);
    g_assert_cmpuint(address.port, !=, 0);
    g_assert_cmpint(address_listen(&address, &error), ==, -1);
    g_assert_error(error, SPACE_ERROR, STATUS_EXISTS);
}

static bool build_tree(const char *path, const void *succeed, GError **error)
{
    g_autofree char *file = g_build_filename(path, "file", NULL);
    put(file, "");
    return succeed || fail(error, STATUS_INTERNAL, "broken");
}

static void test_tree_is_whole_or_absent(void)
{
    g_assert_false(tree_ensure("tree", 0755, build_tree, NULL, NULL));
    g_assert_false(file_exists("tree") || file_exists("tree" ASIDE_SUFFIX));

    g_assert_no_errno(g_mkdir_with_parents("tree" ASIDE_SUFFIX "/interrupted", 0700));
    g_assert_true(tree_ensure("tree", 0755, build_tree, "", NULL));
    g_assert_true(file_exists("tree/file"));
    g_assert_false(file_exists("tree/interrupted"));
    g_assert_true(tree_ensure("tree", 0755, build_tree, NULL, NULL));
}

static void test_tool_failure_shows_output(void)
{
    g_autoptr(GError) error = NULL;
    g_assert_false(tool_run(ARGUMENTS("sh", "-c", "echo why >&2; exit 1"), ".", "log", &error));
    g_assert_true(g_str_has_suffix(error->message, "log\n    why"));
}

static void assert_refused(const char *dir, Status status)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(installation_lock(dir, &error));
    g_assert_error(error, SPACE_ERROR, (int)status);
}

static void test_foreign_folders_are_refused(void)
{
    assert_refused("missing", STATUS_NOT_FOUND);
    put("thesis", "");
    assert_refused(".", STATUS_INVALID);
    put(RECORD_FILE, "how to install the thesis");
    assert_refused(".", STATUS_INVALID);
    put(RECORD_FILE, "[installation]\nformat=1\nslot=4094\n");
    assert_refused(".", STATUS_INVALID);
    put(RECORD_FILE, "[installation]\nformat=2\nslot=1\n");
    assert_refused(".", STATUS_UNSUPPORTED);
    put(RECORD_FILE, "[installation]\nformat=1\nslot=1\n");
    g_assert_no_errno(chown(RECORD_FILE, 1000, 1000));
    assert_refused(".", STATUS_FORBIDDEN);
}

static Installation *install(const char *dir)
{
    g_assert_no_errno(g_mkdir_with_parents(dir, 0700));
    Installation *installation = installation_lock(dir, NULL);
    g_assert_nonnull(installation);
    g_assert_true(installation_save(installation, NULL));
    return installation;
}

static void test_removal_follows_no_link(void)
{
    g_assert_no_errno(g_mkdir("outside", 0700));
    put("outside/file", "");
    g_autoptr(Installation) installation = install("in side");
    g_assert_no_errno(g_mkdir("in side/node", 0700));
    g_assert_no_errno(symlink("../outside", "in side/link"));
    g_assert_no_errno(symlink("../../outside", "in side/node/link"));

    g_assert_true(installation_remove(installation, NULL));
    g_assert_false(file_exists("in side"));
    g_assert_true(file_exists("outside/file"));
}

static bool authority_vouches_for(const char *name)
{
    g_autoptr(Identity) authority = identity_load(PUBLIC_AUTHORITY_IDENTITY_FILE, NULL);
    g_autoptr(Identity) leaf = identity_issue(authority, ARGUMENTS(name), 1, NULL);
    X509_STORE *store = X509_STORE_new();
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    g_assert_true(X509_STORE_load_file(store, AUTHORITY_BUNDLE_FILE));
    g_assert_true(X509_STORE_CTX_init(check, store, leaf->certificate, NULL));
    bool valid = X509_verify_cert(check) == 1;
    X509_STORE_CTX_free(check);
    X509_STORE_free(store);
    return valid;
}

static void ensure_keys(const Installation *installation, const char *listen)
{
    g_autoptr(Config) config = installation_config(installation->dir, NULL);
    Address address = parsed(listen);
    g_assert_true(keys_ensure(installation, config, &address, NULL));
}

static Installation *install_with_folders(void)
{
    Installation *installation = install(".");
    g_assert_no_errno(g_mkdir(CONTROL_DIR, 0700));
    g_assert_no_errno(g_mkdir(NODE_DIR, 0700));
    g_assert_no_errno(g_mkdir(OBJECTS_DIR, 0700));
    return installation;
}

static void test_storage_key_is_never_replaced(void)
{
    g_autoptr(Installation) installation = install_with_folders();
    ensure_keys(installation, "127.0.0.1:1");
    g_autofree char *key = get(STORAGE_KEY_FILE);
    put(OBJECTS_DIR "/object", "");
    ensure_keys(installation, "127.0.0.1:1");
    g_autofree char *later_key = get(STORAGE_KEY_FILE);
    g_assert_cmpmem(later_key, STORAGE_KEY_SIZE, key, STORAGE_KEY_SIZE);

    g_assert_no_errno(unlink(STORAGE_KEY_FILE));
    g_autoptr(Config) config = installation_config(installation->dir, NULL);
    Address address = parsed("127.0.0.1:1");
    g_autoptr(GError) error = NULL;
    g_assert_false(keys_ensure(installation, config, &address, &error));
    g_assert_nonnull(strstr(error->message, STORAGE_KEY_FILE " is missing"));
    g_assert_false(file_exists(STORAGE_KEY_FILE));
}

static void test_authority_follows_names(void)
{
    g_autoptr(Installation) installation = install_with_folders();
    ensure_keys(installation, "127.0.0.1:1");
    g_assert_true(authority_vouches_for("80-a.space.localhost"));
    g_assert_false(authority_vouches_for("a.example.com"));
    g_assert_false(authority_vouches_for("192.0.2.1"));
    g_autofree char *authority = get(PUBLIC_AUTHORITY_FILE);
    g_autofree char *capability = get(CAPABILITY_KEY_FILE);

    ensure_keys(installation, "127.0.0.1:2");
    g_autofree char *later_authority = get(PUBLIC_AUTHORITY_FILE);
    g_assert_cmpstr(later_authority, ==, authority);

    put(CONFIG_FILE, "[api]\ndomain = example.com\n");
    ensure_keys(installation, "192.0.2.1:1");
    g_assert_true(authority_vouches_for("a.example.com"));
    g_assert_true(authority_vouches_for("192.0.2.1"));
    g_autofree char *later_capability = get(CAPABILITY_KEY_FILE);
    g_assert_cmpstr(later_capability, ==, capability);
}

static void test_client_urls(void)
{
    static const char domain[] = "[api]\ndomain = example.com\n";
    static const char own[] = "[api]\ndomain = example.com\ncertificate = a\nprivate_key = b\n";
    static const struct {
        const char *config, *listen;
        bool tls;
        const char *url;
    } cases[] = {
        {"", "127.0.0.1:1", false, "http://127.0.0.1:1"},
        {"", "[::1]:1", true, "https://[::1]:1"},
        {"", "192.0.2.1:1", false, "https://192.0.2.1:1"},
        {"", "0.0.0.0:1", false, "https://localhost:1"},
        {domain, "[::]:1", false, "https://example.com:1"},
        {own, "127.0.0.1:1", false, "http://127.0.0.1:1"},
        {own, "192.0.2.1:1", false, "https://example.com:1"},
    };
    g_autoptr(Installation) installation = install(".");
    put(API_KEY_FILE, "key");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        put(CONFIG_FILE, cases[i].config);
        installation->listen = g_strdup(cases[i].listen);
        g_autoptr(Access) access = access_from_installation(installation, cases[i].tls, NULL);
        g_clear_pointer(&installation->listen, g_free);
        g_assert_cmpstr(access->api_url, ==, cases[i].url);
        g_assert_cmpint(access->authority_file == NULL, ==, cases[i].config == own);
    }
}

typedef struct {
    const char *name;
    void (*run)(void);
} RootTest;

static void run_in_empty_folder(const void *data)
{
    const RootTest *test = data;
    if (geteuid() != 0) {
        g_test_skip("needs root");
        return;
    }
    g_autofree char *folder = g_dir_make_tmp("space-test-XXXXXX", NULL);
    g_assert_no_errno(chdir(folder));
    test->run();
    g_assert_no_errno(chdir("/"));
    g_assert_true(tree_remove(folder, NULL));
}

int main(int argc, char **argv)
{
    static const RootTest root_tests[] = {
        {"/files/tree-is-whole-or-absent", test_tree_is_whole_or_absent},
        {"/tool/failure-shows-output", test_tool_failure_shows_output},
        {"/installation/foreign-folders-are-refused", test_foreign_folders_are_refused},
        {"/installation/removal-follows-no-link", test_removal_follows_no_link},
        {"/keys/authority-follows-names", test_authority_follows_names},
        {"/keys/storage-key-is-never-replaced", test_storage_key_is_never_replaced},
        {"/access/client-urls", test_client_urls},
    };
    g_test_init(&argc, &argv, NULL);
    umask(022);
    g_test_add_func("/address/forms", test_address_forms);
    g_test_add_func("/address/busy", test_address_busy);
    for (size_t i = 0; i < G_N_ELEMENTS(root_tests); i++)
        g_test_add_data_func(root_tests[i].name, &root_tests[i], run_in_empty_folder);
    return g_test_run();
}
