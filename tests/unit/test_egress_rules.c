/* The policies are only asked. Nothing here connects anywhere. */
#include <glib.h>
#include <sched.h>
#include <unistd.h>

#include "base/proxy.h"
#include "base/reach.h"
#include "wire/egress_rules.h"

/* Lists are written with spaces. */
typedef struct {
    bool allow;
    const char *name, *hosts, *ports, *methods, *paths;
    EgressProtocol protocol;
} Written;

static TextList list_of(const char *words, Buffer *buffer)
{
    g_auto(GStrv) items = g_strsplit(words ? words : "", " ", 0);
    for (char **item = items; *item; item++)
        text_list_add(buffer, *item);
    return text_list_of(buffer);
}

/* Adds it to `rules`, and checks it. */
static bool add_rule(const Written *written, Buffer *rules, GError **error)
{
    auto_buffer Buffer hosts = {0}, ports = {0}, methods = {0}, paths = {0};
    EgressRule rule = {written->allow,
                       written->name,
                       list_of(written->hosts, &hosts),
                       list_of(written->ports, &ports),
                       written->protocol,
                       list_of(written->methods, &methods),
                       list_of(written->paths, &paths)};
    message_list_add(&egress_rule_schema, &rule, rules);
    return egress_rule_check(&rule, error);
}

static EgressPolicy policy_of(const Written *written, Buffer *rules)
{
    for (; written->name; written++)
        g_assert_true(add_rule(written, rules, NULL));
    return (EgressPolicy){.rules = buffer_bytes(rules), .deny_by_default = true};
}

static Ip ip(const char *text)
{
    Ip result;
    g_assert_true(ip_parse(text, &result));
    return result;
}

static Destination destination_of(const char *host, const char *address, uint16_t port)
{
    Destination destination = {.address = ip(address), .port = port};
    g_strlcpy(destination.host, host, HOST_SIZE);
    return destination;
}

static void test_mistakes(void)
{
    static const struct {
        Written rule;
        const char *named;
    } cases[] = {
        {{.hosts = "a.test 10.0.0.0/33"}, "10.0.0.0/33"},
        {{.hosts = "10.0.0.256"}, "10.0.0.256"},
        {{.hosts = "0x7f000001"}, "0x7f000001"},
        {{.hosts = "a.*.test"}, "a.*.test"},
        {{.hosts = "*a.test"}, "*a.test"},
        {{.hosts = "a..test"}, "a..test"},
        {{.hosts = "https://a.test"}, "https://a.test"},
        {{.hosts = "a.test:443"}, "a.test:443"},
        {{.ports = "0"}, "\"0\""},
        {{.ports = "65536"}, "65536"},
        {{.ports = "90-80"}, "90-80"},
        {{.ports = "80-"}, "80-"},
        {{.methods = "get"}, "get"},
        {{.paths = "api"}, "api"},
        {{.paths = "/a?b"}, "/a?b"},
        {{.paths = "/a/../b"}, "/a/../b"},
        {{.paths = "/", .protocol = EGRESS_UDP}, "UDP"},
        {{.protocol = EGRESS_DNS}, "protocol"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_buffer Buffer rules = {0};
        g_autoptr(GError) error = NULL;
        g_assert_false(add_rule(&cases[i].rule, &rules, &error));
        g_assert_nonnull(strstr(error->message, cases[i].named));
    }
}

static const Written mixed[] = {
    {false, "bad", "bad.a.test"},
    {false, "no-mail", NULL, "25"},
    {true, "below", "*.a.test"},
    {true, "net", "10.1.0.0/17 fd00::/8", "22 8000-8999", .protocol = EGRESS_TCP},
    {false, "admin", "api.test", .paths = "/admin /admin/* *.env"},
    {true, "read", "api.test", .methods = "GET HEAD", .paths = "/v1/* /admin/*"},
    {true, "ssh", "api.test", "22"},
    {true, "post", "post.test", .methods = "POST"},
    {false, "only-denies", "other.test", .methods = "PUT"},
    {false, "all", "0.0.0.0/0"},
    {0},
};

static void test_names(void)
{
    static const char *const cases[][2] = {
        {"x.y.a.test", "below"}, {"bad.a.test", "bad"}, {"a.test", "all"},
        {"xa.test", "all"},      {"api.test", "read"},  {"other.test", "all"},
    };
    auto_buffer Buffer rules = {0};
    EgressPolicy policy = policy_of(mixed, &rules);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_assert_cmpstr(egress_judge_name(&policy, cases[i][0]).rule, ==, cases[i][1]);
}

static void test_connections(void)
{
    static const struct {
        const char *host, *address;
        uint16_t port;
        EgressProtocol protocol;
        Verdict expected;
    } cases[] = {
        {"x.a.test", "10.9.9.9", 443, EGRESS_HTTP, {true, true, false, "below"}},
        {"x.a.test", "10.9.9.9", 25, EGRESS_TCP, {.rule = "no-mail"}},
        {"", "10.1.127.255", 8999, EGRESS_TCP, {true, .rule = "net"}},
        {"", "::ffff:10.1.0.1", 22, EGRESS_HTTP, {true, .rule = "net"}},
        {"", "fd12::1", 22, EGRESS_TCP, {true, .rule = "net"}},
        {"", "10.1.128.0", 22, EGRESS_TCP, {.rule = "all"}},
        {"", "10.1.0.1", 9000, EGRESS_TCP, {.rule = "all"}},
        {"", "10.1.0.1", 22, EGRESS_UDP, {.rule = "all"}},
        {"", "fe80::1", 22, EGRESS_TCP, {.rule = "all"}},
        {"api.test", "10.9.9.9", 443, EGRESS_HTTP, {true, true, true, "read"}},
        {"api.test", "10.9.9.9", 22, EGRESS_TCP, {false, true, false, "admin"}},
        {"api.test", "10.9.9.9", 22, EGRESS_UDP, {true, true, false, "ssh"}},
        {"post.test", "10.9.9.9", 443, EGRESS_TCP, {.rule = "all"}},
        {"other.test", "10.9.9.9", 443, EGRESS_HTTP, {false, true, false, "all"}},
    };
    auto_buffer Buffer rules = {0};
    EgressPolicy policy = policy_of(mixed, &rules);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        Destination to = destination_of(cases[i].host, cases[i].address, cases[i].port);
        Verdict verdict = egress_judge_connection(&policy, &to, cases[i].protocol);
        g_assert_cmpstr(verdict.rule, ==, cases[i].expected.rule);
        g_assert_cmpint(verdict.allow, ==, cases[i].expected.allow);
        g_assert_cmpint(verdict.by_name, ==, cases[i].expected.by_name);
        g_assert_cmpint(verdict.inspect, ==, cases[i].expected.inspect);
    }
}

static void test_requests(void)
{
    static const char *const cases[][3] = {
        {"GET", "/v1/a%2fb?x=/admin/../", "read"},
        {"HEAD", "/v1/", "read"},
        {"POST", "/v1/a", "all"},
        {"get", "/v1/a", "all"},
        {"GET", "/V1/a", "all"},
        {"GET", "/v1%2fa", "all"},
        {"GET", "/administrator", "all"},
        {"GET", "/v1/x/.env", "admin"},
        {"GET", "/ADMIN/", "admin"},
        {"GET", "//admin/x", "admin"},
        {"GET", "/./%61dmin", "admin"},
        {"GET", "/admin;x=1/y", "admin"},
        {"GET", "/admin\\x", "admin"},
        {"GET", "/v1/../admin", "admin"},
        {"GET", "/v1/%2e%2E/x", "admin"},
        {"GET", "/v1/%252e%252e/x", "admin"},
        {"GET", "/v1/..;/x", "admin"},
        {"GET", "/v1/a%00", "admin"},
    };
    auto_buffer Buffer rules = {0};
    EgressPolicy policy = policy_of(mixed, &rules);
    Destination api = destination_of("api.test", "10.9.9.9", 443);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_assert_cmpstr(egress_judge_request(&policy, &api, cases[i][0], cases[i][1]).rule, ==,
                        cases[i][2]);

    auto_buffer Buffer paths = {0};
    TextList public = list_of("/public/*", &paths);
    g_assert_true(egress_path_allowed(public, "/public/a..b/.c"));
    g_assert_false(egress_path_allowed(public, "/public/a%2f..%2f..%2fx"));
}

static void test_name_behind_a_request_rule(void)
{
    static const Written written[] = {
        {true, "read-anything", .methods = "GET"},
        {true, "own", "own.test"},
        {false, "bad", "bad.test"},
        {0},
    };
    auto_buffer Buffer rules = {0};
    EgressPolicy policy = policy_of(written, &rules);
    Destination own = destination_of("own.test", "10.9.9.9", 80);
    Verdict verdict = egress_judge_connection(&policy, &own, EGRESS_HTTP);
    g_assert_true(verdict.allow && verdict.inspect && verdict.by_name);
    Destination bad = destination_of("bad.test", "10.9.9.9", 80);
    verdict = egress_judge_connection(&policy, &bad, EGRESS_HTTP);
    g_assert_true(verdict.allow && verdict.inspect && !verdict.by_name);
}

static void test_stars(void)
{
    static const struct {
        const char *pattern, *path;
        bool matches;
    } cases[] = {
        {"*", "/", true},           {"/a**b", "/ab", true},
        {"/a*a", "/a", false},      {"/*ab*ab", "/aabab", true},
        {"/*ab*ba", "/aba", false}, {"/a*b*c", "/acb", false},
        {"/a*b*", "/a/x/b", true},  {"/a", "/ab", false},
        {"/abc*", "/ab", false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_buffer Buffer list = {0};
        g_assert_cmpint(egress_path_allowed(list_of(cases[i].pattern, &list), cases[i].path), ==,
                        cases[i].matches);
    }
}

static void test_opened_addresses(void)
{
    static const Written written[] = {
        {true, "server", "a.test 10.1.0.1 10.2.0.0/16"},
        {true, "web", "10.1.0.2", "443"},
        {false, "denied", "10.1.0.3"},
        {0},
    };
    auto_buffer Buffer rules = {0};
    EgressPolicy policy = policy_of(written, &rules);
    g_assert_true(egress_opens_address(&policy, ip("10.1.0.1")));
    g_assert_false(egress_opens_address(&policy, ip("10.2.0.0")));
    g_assert_false(egress_opens_address(&policy, ip("10.1.0.2")));
    g_assert_false(egress_opens_address(&policy, ip("10.1.0.3")));
}

static void test_public(void)
{
    g_auto(GStrv) closed = host_split_list(
        "0.0.0.0 10.255.255.255 100.100.100.200 127.0.0.1 168.63.129.16 169.254.169.254 "
        "172.31.0.1 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 "
        "::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::169.254.169.254 64:ff9b:1::1 2001::1 2002:a00:1:: "
        "fd00:ec2::254 fe80::1 ff02::1");
    g_auto(GStrv) public = host_split_list("11.0.0.0 100.128.0.0 172.32.0.1 223.255.255.255 "
                                           "::ffff:11.0.0.1 64:ff9b::11.0.0.1 2600::1");
    for (char **address = closed; *address; address++)
        g_assert_false(reach_is_public(ip(*address)) || reach_permits("", ip(*address), 80));
    for (char **address = public; *address; address++)
        g_assert_true(reach_is_public(ip(*address)));
}

static void test_opened(void)
{
    const char *opened = "10.1.0.0/16,127.0.0.1:5000  [fd00::1]:80, fd01::/16";
    g_assert_true(reach_check_opened(opened, NULL));
    g_assert_true(reach_permits(opened, ip("10.1.2.3"), 1));
    g_assert_true(reach_permits(opened, ip("127.0.0.1"), 5000));
    g_assert_true(reach_permits(opened, ip("fd00::1"), 80));
    g_assert_true(reach_permits(opened, ip("fd01::9"), 81));
    g_assert_false(reach_permits(opened, ip("10.2.0.0"), 1));
    g_assert_false(reach_permits(opened, ip("127.0.0.1"), 5001));
    g_assert_false(reach_permits(opened, ip("fd00::1"), 81));
}

static bool run(const char *command)
{
    int status;
    return g_spawn_command_line_sync(command, NULL, NULL, &status, NULL) && status == 0;
}

static void test_own_addresses(void)
{
    if (geteuid() != 0) {
        g_test_skip("a network namespace needs root");
    } else if (!g_test_subprocess()) {
        g_test_trap_subprocess(NULL, 0, G_TEST_SUBPROCESS_INHERIT_STDERR);
        g_test_trap_assert_passed();
    } else {
        g_assert_cmpint(unshare(CLONE_NEWNET), ==, 0);
        g_assert_true(run("ip link set lo up") && run("ip address add 11.0.0.1/32 dev lo") &&
                      run("ip route add 11.1.0.0/16 dev lo"));
        g_assert_false(reach_permits("", ip("11.0.0.1"), 80));
        g_assert_false(reach_permits("", ip("64:ff9b::11.0.0.1"), 80));
        g_assert_true(reach_permits("11.0.0.1:80", ip("11.0.0.1"), 80));
        g_assert_true(reach_permits("", ip("11.1.0.1"), 80));
        g_assert_true(reach_permits("", ip("11.2.0.1"), 80));
        g_assert_true(reach_permits("", ip("2600::1"), 80));
    }
}

static void test_proxies(void)
{
    Proxy proxy;
    g_assert_true(proxy_parse("SOCKS5://me:p%40ss@Proxy.Test/", &proxy, NULL));
    g_assert_true(proxy.socks && proxy.port == 1080);
    g_assert_cmpstr(proxy.host, ==, "proxy.test");
    g_assert_cmpstr(proxy.password, ==, "p@ss");

    g_auto(GStrv) wrong =
        host_split_list("u:secret@p:1 https://u:secret@p http://u:secret@p:0 http://u:secret@/x");
    for (char **url = wrong; *url; url++) {
        g_autoptr(GError) error = NULL;
        g_assert_false(proxy_parse(*url, &proxy, &error));
        g_assert_null(strstr(error->message, "secret"));
    }

    const char *direct = ".Corp.test, 10.0.0.0/8";
    g_assert_true(proxy_is_bypassed(direct, "corp.test", ip("::1")));
    g_assert_true(proxy_is_bypassed(direct, "a.corp.test", ip("::1")));
    g_assert_true(proxy_is_bypassed(direct, "", ip("10.0.0.1")));
    g_assert_false(proxy_is_bypassed(direct, "xcorp.test", ip("::1")));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/rules/mistakes", test_mistakes);
    g_test_add_func("/rules/names", test_names);
    g_test_add_func("/rules/connections", test_connections);
    g_test_add_func("/rules/requests", test_requests);
    g_test_add_func("/rules/name-behind-a-request-rule", test_name_behind_a_request_rule);
    g_test_add_func("/rules/stars", test_stars);
    g_test_add_func("/rules/opened-addresses", test_opened_addresses);
    g_test_add_func("/operator/public", test_public);
    g_test_add_func("/operator/opened", test_opened);
    g_test_add_func("/operator/own-addresses", test_own_addresses);
    g_test_add_func("/operator/proxies", test_proxies);
    return g_test_run();
}
