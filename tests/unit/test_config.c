#include "base/config.h"
#include "scratch.h"

static Config *load(const char *text, GError **error)
{
    g_autofree char *path = scratch_path("space.conf");
    scratch_write(path, text, strlen(text));
    return config_load(path, error);
}

static void test_defaults(void)
{
    g_autofree char *missing = scratch_path("missing");
    g_autofree char *example = config_example();
    g_autoptr(GString) uncommented = g_string_new(example);
    g_string_replace(uncommented, "\n#", "\n", 0);
    g_string_replace(uncommented, "\n ", "\n#", 0);

    Config *configs[] = {config_load(missing, NULL), load("", NULL), load(example, NULL),
                         load(uncommented->str, NULL)};
    for (size_t i = 0; i < G_N_ELEMENTS(configs); i++) {
        g_autoptr(Config) config = configs[i];
        g_assert_nonnull(config);
        g_assert_cmpstr(config->listen, ==, "127.0.0.1:3000");
        g_assert_false(config->expose_emulation);
        g_assert_cmpuint(config->memory_mib, ==, 512);
    }
}

static void test_spellings(void)
{
    static const char *const texts[] = {
        "[api]\ndomain = a.test\nexpose_emulation = true\n[node]\npool_size = 3\n",
        "\xef\xbb\xbf[api]\r\ndomain=a.test\r\nexpose_emulation=true\r\n\r\n[node]\r\npool_size=3",
        "[API]\nDomain = A.Test\nEXPOSE_EMULATION = True\n[Node]\nPool_Size = 3\n",
        "# é\r[api]\rdomain = a.test\rexpose_emulation = true\r[node]\rpool_size = 3\r",
        "\n [node] \n\tpool_size\t=\t3 \n[api]\n domain = a.test \n expose_emulation = true\t\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Config) config = load(texts[i], &error);
        g_assert_no_error(error);
        g_assert_cmpstr(config->domain, ==, "a.test");
        g_assert_true(config->expose_emulation);
        g_assert_cmpuint(config->pool_size, ==, 3);
    }
}

static void test_mistakes(void)
{
    static const char *const cases[][2] = {
        {"[node]\npool_sise = 1", "[node] has no setting pool_sise"},
        {"[api]\npool_size = 1", "[api] has no setting pool_size"},
        {"[node]\npool_size[de] = 1", "has no setting pool_size[de]"},
        {"[node]\npool_size = 1025", "pool_size must be a whole number from 0 to 1024"},
        {"[node]\npool_size = -1", "not \"-1\""},
        {"[node]\npool_size =", "not \"\""},
        {"[node]\npool_size: 1", "pool_size: 1"},
        {"[sandbox]\ncpus = 0", "cpus must be a whole number from 1"},
        {"[sandbox]\nmemory_mib = 1,024", "not \"1,024\""},
        {"[api]\nexpose_emulation = yes", "expose_emulation must be true or false"},
        {"[api]\ndomain = *.a.test", "domain must be a name"},
        {"[api]\ncertificate = /a.pem", "certificate and private_key"},
        {"[network]\nallow_private = 10.0.0.0/8, a.test", "allow_private: \"a.test\" is not"},
        {"[network]\nname_servers = 10.0.0.1:0", "name_servers: \"10.0.0.1:0\" is not"},
        {"[network]\nproxy = ftp://a.test", "http:// or socks5://"},
        {"[network]\nproxy_resolves = true", "needs a proxy"},
        {"pool_size = 1", "group"},
        {"\xff\xfe[", "not UTF-8"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(load(cases[i][0], &error));
        g_autofree char *pattern = g_strconcat("*space.conf: *", cases[i][1], "*", NULL);
        if (!g_pattern_match_simple(pattern, error->message))
            g_test_fail_printf("\"%s\" is not like \"%s\"", error->message, pattern);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/config/defaults", test_defaults);
    g_test_add_func("/config/spellings", test_spellings);
    g_test_add_func("/config/mistakes", test_mistakes);
    return scratch_run_tests();
}
