/* What goes into a request, and what the audit log keeps: on a real database, with no node. */
#include "base/error.h"
#include "base/random.h"
#include "control/control.h"
#include "control/egress/audit.h"
#include "control/egress/credentials.h"
#include "control/egress/data_key.h"
#include "control/egress/inject.h"
#include "control/egress/network.h"
#include "control/json.h"
#include "scratch.h"

#define ENTRIES_PER_SANDBOX 200
#define KEY "the key that these tests wrap by"
#define OTHER_KEY "a key that takes the first's job"

Control control;

/* The tests write JSON with ' for ". */
static json_t *parse(const char *text)
{
    g_autofree char *proper = g_strdelimit(g_strdup(text), "'", '"');
    json_t *value = json_loads(proper, 0, NULL);
    g_assert_nonnull(value);
    return value;
}

static void use_key(const char *key)
{
    scratch_write("key", key, SECRET_SIZE);
    g_assert_true(data_key_start("key", NULL));
}

/* A process opens one database for life, so all tests share it. */
static void ensure_open(void)
{
    if (control.config)
        return;
    Config *config = config_load("absent", NULL);
    config->entries_per_sandbox = ENTRIES_PER_SANDBOX;
    control.config = config;
    use_key(KEY);
    g_assert_true(store_open("space.db", NULL));
}

/* Of a new tenant. */
static Sandbox *new_sandbox(const char *policy)
{
    ensure_open();
    Sandbox *sandbox = g_new0(Sandbox, 1);
    sandbox->strings = g_string_chunk_new(KIB);
    random_name(sandbox->tenant, 8);
    random_name(sandbox->execution.sandbox, 8);
    g_autoptr(json_t) settings = parse(policy);
    g_autoptr(json_t) document = network_read(sandbox->tenant, settings, NULL, NULL);
    g_autofree char *text = network_text(document, NULL);
    sandbox->network = g_string_chunk_insert(sandbox->strings, text);
    return sandbox;
}

static void create(const char *tenant, const char *request)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) parsed = parse(request);
    g_autoptr(Credential) credential = credentials_create(tenant, parsed, &error);
    g_assert_no_error(error);
    g_assert_nonnull(credential);
}

/* Compares with each NAME=VALUE and the number of masks, or with the error. */
static void assert_injected(const Sandbox *sandbox, EgressTarget target, const char *expected)
{
    auto_buffer Buffer body = {0}, reply = {0};
    g_autoptr(GError) error = NULL;
    g_autoptr(GString) result = g_string_new(NULL);
    if (!inject_answer(sandbox, message_encode(&egress_target_schema, &target, &body), &reply,
                       &error)) {
        g_assert_cmpstr(error->message, ==, expected);
        return;
    }
    Injection injection;
    for (Bytes rest = buffer_bytes(&reply);
         message_list_next(&injection_schema, &rest, &injection);)
        if (injection.kind == INJECT_NOTHING)
            g_string_append_printf(result, "masks %zu", text_list_count(injection.secrets));
        else
            g_string_append_printf(result, "%s=%s, ", injection.name, injection.value);
    g_assert_cmpstr(result->str, ==, expected);
}

#define GET(host) ((EgressTarget){host, 443, "GET", "/"})

static void test_closest_service_wins(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    create(sandbox->tenant, "{'name': 'exact', 'value': '1', 'services': ['a.b.c.test']}");
    create(sandbox->tenant, "{'name': 'long', 'value': '2', 'services': ['*.b.c.test']}");
    create(sandbox->tenant, "{'name': 'short', 'value': '3', 'services': ['*.c.test']}");
    assert_injected(sandbox, GET("a.b.c.test"), "Authorization=Bearer 1, masks 3");
    assert_injected(sandbox, GET("x.y.b.c.test"), "Authorization=Bearer 2, masks 2");
    assert_injected(sandbox, GET("b.c.test"), "Authorization=Bearer 3, masks 1");
    assert_injected(sandbox, GET("c.test"), "");
    assert_injected(sandbox, GET("abc.test"), "");
    assert_injected(sandbox, (EgressTarget){"a.b.c.test", 8443, "GET", "/"}, "");
    g_autoptr(Sandbox) stranger = new_sandbox("{}");
    assert_injected(stranger, GET("a.b.c.test"), "");
}

static void test_narrower_scope_hides_the_same_name(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    create("", "{'name': 'same', 'value': '1', 'services': ['same.test']}");
    assert_injected(sandbox, GET("same.test"), "Authorization=Bearer 1, masks 1");
    create(sandbox->tenant,
           "{'name': 'same', 'value': '2', 'services': ['same.test'], 'inject': {'name': 'X'}}");
    assert_injected(sandbox, GET("same.test"), "X=2, masks 2");
}

/* The service may know it, and what cannot be read cannot be masked. */
static void test_unreadable_value_stops_its_service(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    create(sandbox->tenant, "{'name': 'wide', 'value': '1', 'services': ['*.lost.test']}");
    g_assert_true(db_write(&DB_STATEMENT("DELETE FROM sealed_values WHERE id IN "
                                         "(SELECT id FROM credential_values WHERE tenant = ?1)",
                                         DB_TEXT_OF(sandbox->tenant)),
                           1, true, NULL));
    create(sandbox->tenant, "{'name': 'exact', 'value': '2', 'services': ['a.lost.test']}");
    GLogLevelFlags fatal = g_log_set_always_fatal(G_LOG_FATAL_MASK);
    assert_injected(sandbox, GET("a.lost.test"),
                    "credential wide cannot be read; Space's log says why");
    g_log_set_always_fatal(fatal);
}

static void test_methods_and_paths(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    create(sandbox->tenant, "{'name': 'a', 'value': '1', 'services': ['a.test'], "
                            "'methods': ['get'], 'paths': ['/v1/*'], 'inject': {'name': 'X'}}");
    assert_injected(sandbox, (EgressTarget){"a.test", 443, "GET", "/v1/a"}, "X=1, masks 1");
    assert_injected(sandbox, (EgressTarget){"a.test", 443, "PUT", "/v1/a"}, "masks 1");
    assert_injected(sandbox, (EgressTarget){"a.test", 443, "GET", "/v1/%2e%2e/a"}, "masks 1");

    auto_buffer Buffer overrides = {0};
    text_list_add(&overrides, "DELETE");
    EgressTarget disguised = {"a.test", 443, "GET", "/v1/a", .overrides = text_list_of(&overrides)};
    assert_injected(sandbox, disguised, "masks 1");
}

static void test_headers_of_a_policy(void)
{
    g_autoptr(Sandbox) sandbox =
        new_sandbox("{'headers': {'*.test': {'A': 'literal'}, 'none.test': {},"
                    "  'own.test': {'authorization': '${e2b.secrets.free}:${e2b.secrets.bound}'},"
                    "  'other.test': {'A': '${e2b.secrets.bound}'}, 'lines.test': {'A': "
                    "'${e2b.secrets.lines}'},"
                    "  'operator.test': {'A': '${e2b.secrets.operator}'}}}");
    create(sandbox->tenant, "{'name': 'free', 'value': '${e2b.secrets.lines}'}");
    create(sandbox->tenant, "{'name': 'bound', 'value': '2', 'services': ['own.test']}");
    create(sandbox->tenant, "{'name': 'lines', 'value': 'a\\r\\nB: c'}");
    create("", "{'name': 'operator', 'value': '3', 'services': ['operator.test']}");

    assert_injected(sandbox, GET("any.test"), "A=literal, ");
    assert_injected(sandbox, GET("none.test"), "");
    assert_injected(sandbox, GET("own.test"), "authorization=${e2b.secrets.lines}:2, masks 2");
    assert_injected(sandbox, GET("other.test"),
                    "the header A: credential bound is not for this service, method or path");
    assert_injected(sandbox, GET("lines.test"),
                    "the header A: credential lines has a line break or another control character");
    assert_injected(sandbox, GET("operator.test"),
                    "the header A: credential operator was not found");
}

static void test_rate_limit(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    create(sandbox->tenant,
           "{'name': 'a', 'value': '1', 'services': ['a.test'], 'requestsPerMinute': 3}");
    for (int minute = 0; minute < 2; minute++) {
        for (int i = 0; i < 3; i++)
            assert_injected(sandbox, GET("a.test"), "Authorization=Bearer 1, masks 1");
        assert_injected(sandbox, GET("a.test"), "credential a is over its rate limit");
        DbStatement wait = {"UPDATE credentials SET refilled_us = refilled_us - 600000000"};
        g_assert_true(db_write(&wait, 1, true, NULL));
    }
}

static void test_login_is_one_use(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    create(sandbox->tenant, "{'name': 'a', 'value': '1', 'services': ['a.test'], 'paths': ['/'], "
                            "'inject': {'type': 'field', 'name': 'p'}, 'requestsPerMinute': 1}");
    assert_injected(sandbox, (EgressTarget){"a.test", 443, "POST", "/", .body_pending = true},
                    "=, ");
    assert_injected(sandbox, (EgressTarget){"a.test", 443, "POST", "/"}, "p=1, masks 1");
    assert_injected(sandbox, (EgressTarget){"a.test", 443, "POST", "/"},
                    "credential a is over its rate limit");
}

static void test_sealed_for_one_tenant_and_label(void)
{
    ensure_open();
    auto_buffer Buffer sealed = {0};
    g_assert_true(data_key_seal("one", "label", "text", &sealed, NULL));
    g_assert_null(data_key_open("two", "label", buffer_bytes(&sealed), NULL));
    g_assert_null(data_key_open("one", "other", buffer_bytes(&sealed), NULL));

    use_key(OTHER_KEY);
    g_autoptr(GError) error = NULL;
    g_assert_null(data_key_open("one", "label", buffer_bytes(&sealed), &error));
    g_assert_nonnull(strstr(error->message, "credential.key has been replaced"));
    use_key(KEY);
    g_autofree char *text = data_key_open("one", "label", buffer_bytes(&sealed), NULL);
    g_assert_cmpstr(text, ==, "text");
}

static bool count_one(const AuditRecord *record, void *count)
{
    return ++*(unsigned *)count;
}

static unsigned count(AuditQuery query)
{
    unsigned found = 0;
    g_assert_true(audit_list(&query, count_one, &found, NULL));
    return found;
}

static void report(const Sandbox *sandbox, AuditEntry entry, unsigned times)
{
    auto_buffer Buffer batch = {0};
    for (unsigned i = 0; i < times; i++)
        message_list_add(&audit_entry_schema, &entry, &batch);
    g_assert_true(audit_receive(sandbox, buffer_bytes(&batch), NULL, NULL));
}

static void test_flood_evicts_only_its_like(void)
{
    g_autoptr(Sandbox) flooder = new_sandbox("{}");
    Sandbox neighbour = *flooder;
    random_name(neighbour.execution.sandbox, 8);
    int64_t start = now_ms() - 1000;
    report(&neighbour, (AuditEntry){start, true, EGRESS_TCP}, 5);
    report(flooder, (AuditEntry){start, false, EGRESS_TCP}, 5);
    report(flooder, (AuditEntry){start, true, EGRESS_DNS}, 5);
    for (int i = 1; i <= 4; i++)
        report(flooder, (AuditEntry){start + i, true, EGRESS_TCP, .host = "flood.test"}, 500);

    const char *id = flooder->execution.sandbox;
    g_assert_cmpuint(count((AuditQuery){.sandbox = id, .host = "*.test"}), ==, ENTRIES_PER_SANDBOX);
    g_assert_cmpuint(count((AuditQuery){.sandbox = id, .since_ms = start + 4}), ==,
                     ENTRIES_PER_SANDBOX);
    g_assert_cmpuint(count((AuditQuery){flooder->tenant, .before_ms = start + 1}), ==, 15);
}

static void test_batches(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    AuditQuery all = {sandbox->tenant};
    AuditEntry entry = {now_ms(), true, EGRESS_HTTP, .path = "/\xff\x1b[2J"};
    report(sandbox, entry, 3);
    report(sandbox, entry, 3);
    g_assert_cmpuint(count(all), ==, 3);
    g_assert_false(audit_receive(sandbox, bytes_of_text("\x7fjunk"), NULL, NULL));

    /* More than one statement reads, all within a few milliseconds. */
    for (int i = 0; i < 8; i++) {
        random_name(sandbox->execution.sandbox, 8);
        report(sandbox, entry, 150);
    }
    g_assert_cmpuint(count(all), ==, 1203);
    all.oldest_first = true;
    g_assert_cmpuint(count(all), ==, 1203);
}

static void test_old_entries_go(void)
{
    g_autoptr(Sandbox) sandbox = new_sandbox("{}");
    Config *config = (Config *)control.config;
    for (int64_t days = 89; days <= 91; days += 2)
        report(sandbox, (AuditEntry){now_ms() - days * 24 * 3600 * 1000, true, EGRESS_TCP}, 1);
    g_assert_cmpuint(count((AuditQuery){sandbox->tenant}), ==, 1);
    for (unsigned stored = 2; stored > 0; stored--) {
        config->retention_days = 100;
        g_assert_cmpuint(count((AuditQuery){sandbox->tenant}), ==, stored);
        config->retention_days = 90;
        g_assert_true(audit_sweep(NULL));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/credentials/closest-service-wins", test_closest_service_wins);
    g_test_add_func("/credentials/narrower-scope-hides-the-same-name",
                    test_narrower_scope_hides_the_same_name);
    g_test_add_func("/credentials/unreadable-value-stops-its-service",
                    test_unreadable_value_stops_its_service);
    g_test_add_func("/credentials/methods-and-paths", test_methods_and_paths);
    g_test_add_func("/credentials/headers-of-a-policy", test_headers_of_a_policy);
    g_test_add_func("/credentials/rate-limit", test_rate_limit);
    g_test_add_func("/credentials/login-is-one-use", test_login_is_one_use);
    g_test_add_func("/credentials/sealed-for-one-tenant-and-label",
                    test_sealed_for_one_tenant_and_label);
    g_test_add_func("/credentials/flood-evicts-only-its-like", test_flood_evicts_only_its_like);
    g_test_add_func("/credentials/batches", test_batches);
    g_test_add_func("/credentials/old-entries-go", test_old_entries_go);
    return scratch_run_tests();
}
