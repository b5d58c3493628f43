#include "base/error.h"
#include "control/e2b/address.h"

#define DOMAIN "space.test"
#define TOO_LONG "0123456789012345678901234567890123456789012345678901234567890123"

static const struct {
    const char *host, *sandbox_header, *port_header, *outcome;
} cases[] = {
    {"80-abc.space.test", NULL, NULL, "host abc 80"},
    {"65535-ABC.Space.TEST.:3000", NULL, NULL, "host abc 65535"},
    {"80-a-b.space.test", NULL, NULL, "host a-b 80"},
    {"80-abc.space.test", "other", "49983", "host abc 80"},
    {"80-abc.space.test", "other", NULL, "host abc 80"},

    {"0-abc.space.test", "abc", "80", "refused"},
    {"65536-abc.space.test", NULL, NULL, "refused"},
    {"18446744073709551696-abc.space.test", NULL, NULL, "refused"},
    {"80-.space.test", NULL, NULL, "refused"},
    {"80-" TOO_LONG ".space.test", NULL, NULL, "refused"},
    {"api.80-abc.space.test", NULL, NULL, "refused"},

    {"", NULL, NULL, "nowhere"},
    {"...", NULL, NULL, "nowhere"},
    {"[::1]:3000", NULL, NULL, "nowhere"},
    {"space.test", NULL, NULL, "nowhere"},
    {".space.test", NULL, NULL, "nowhere"},
    {"api.space.test", NULL, NULL, "nowhere"},
    {"80-abc.myspace.test", NULL, NULL, "nowhere"},
    {"80-abc.space.test.example", NULL, NULL, "nowhere"},

    {"sandbox.space.test", "abc", "80", "headers abc 80"},
    {"127.0.0.1:3000", "abc", "49983", "headers abc 49983"},
    {"localhost", "abc", NULL, "refused"},
    {"localhost", NULL, "80", "refused"},
    {"localhost", "", "80", "refused"},
    {"localhost", TOO_LONG, "80", "refused"},
    {"localhost", "abc", "+80", "refused"},
    {"localhost", "abc", "80x", "refused"},
};

static char *describe(const HttpHead *head)
{
    g_autoptr(GError) error = NULL;
    PortAddress address;
    if (!e2b_address_read(head, DOMAIN, &address, &error)) {
        g_assert_cmpint(error_status(error), ==, STATUS_INVALID);
        return g_strdup("refused");
    }
    if (address.naming == NAMED_NOWHERE)
        return g_strdup("nowhere");
    return g_strdup_printf("%s %s %u", address.naming == NAMED_BY_HOST ? "host" : "headers",
                           address.sandbox, address.port);
}

static void test_read(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        HttpHeader headers[2];
        HttpHead head = {.host = cases[i].host, .headers = headers};
        if (cases[i].sandbox_header)
            headers[head.header_count++] = (HttpHeader){"e2b-sandbox-id", cases[i].sandbox_header};
        if (cases[i].port_header)
            headers[head.header_count++] = (HttpHeader){"e2b-sandbox-port", cases[i].port_header};

        g_test_message("case %zu: %s", i, cases[i].host);
        g_autofree char *outcome = describe(&head);
        g_assert_cmpstr(outcome, ==, cases[i].outcome);
    }
}

static void test_needs_token(void)
{
    static const char *const open[] = {"/health", "/contexts", "/contexts?source=ci",
                                       "/contexts/a-1", "/contexts/a-1/restart"};
    static const char *const guarded[] = {"/execute",
                                          "/execute?x=/health",
                                          "//execute",
                                          "/%65xecute",
                                          "/contexts/../execute",
                                          "/contexts/%2e%2e",
                                          "/contexts/a/restart/../../../execute",
                                          "/healthy",
                                          "/",
                                          "/\xff"};

    for (size_t i = 0; i < G_N_ELEMENTS(open); i++)
        g_assert_false(
            e2b_port_needs_token(&(HttpHead){.method = "POST", .target = open[i]}, 49999));
    for (size_t i = 0; i < G_N_ELEMENTS(guarded); i++) {
        HttpHead head = {.method = "POST", .target = guarded[i]};
        g_assert_true(e2b_port_needs_token(&head, 49999));
        g_assert_false(e2b_port_needs_token(&head, 3000));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/port_address/read", test_read);
    g_test_add_func("/port_address/needs_token", test_needs_token);
    return g_test_run();
}
