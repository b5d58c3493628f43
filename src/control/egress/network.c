#include "control/egress/network.h"

#include "base/error.h"
#include "base/sealed.h"
#include "control/egress/credential_store.h"
#include "control/egress/headers.h"
#include "control/egress/hidden.h"
#include "control/json.h"
#include "wire/egress_rules.h"

#define VERSION 1
#define MAX_RULES 1024
#define MAX_RULE_NAME_LENGTH 128
#define MAX_DOCUMENT_SIZE (256 * KIB)
/* Of SOCKS5. */
#define MAX_LOGIN_LENGTH 255

static const char *const actions[] = {"deny", "allow", NULL};
static const char *const protocols[] = {"any", "tcp", "udp", NULL};

static bool compile_rule(const json_t *given, const char *name, Buffer *rules, GError **error)
{
    static const char *const known[] = {"action",   "name",    "hosts", "ports",
                                        "protocol", "methods", "paths", NULL};
    auto_buffer Buffer hosts = {0}, ports = {0}, methods = {0}, paths = {0};
    uint32_t allow = 0, protocol = EGRESS_ANY_PROTOCOL;
    if (!json_is_string(json_object_get(given, "action")))
        return fail(error, STATUS_INVALID, "it needs an action, allow or deny");
    if (!json_only_members(given, known, error) || !json_refuse_empty_arrays(given, error) ||
        !json_member_word(given, "action", actions, &allow, error) ||
        !json_member_text(given, "name", &name, error) ||
        !json_member_word(given, "protocol", protocols, &protocol, error) ||
        !json_member_text_list(given, "hosts", g_ascii_strdown, &hosts, error) ||
        !json_member_text_list(given, "ports", NULL, &ports, error) ||
        !json_member_text_list(given, "methods", g_ascii_strup, &methods, error) ||
        !json_member_text_list(given, "paths", NULL, &paths, error))
        return false;

    EgressRule rule = {allow,
                       name,
                       text_list_of(&hosts),
                       text_list_of(&ports),
                       protocol,
                       text_list_of(&methods),
                       text_list_of(&paths)};
    message_list_add(&egress_rule_schema, &rule, rules);
    return egress_rule_check(&rule, error);
}

static bool compile_rules(const json_t *document, Buffer *rules, GError **error)
{
    json_t *list = NULL, *rule;
    size_t index;
    if (!json_member_array(document, "rules", &list, error))
        return false;
    if (json_array_size(list) > MAX_RULES)
        return fail(error, STATUS_INVALID, "a network policy may have %d rules", MAX_RULES);
    json_array_foreach (list, index, rule) {
        g_autofree char *position = g_strdup_printf("rules[%zu]", index);
        const char *name = json_string_value(json_object_get(rule, "name"));
        if (name && (!*name || strlen(name) > MAX_RULE_NAME_LENGTH || !service_fits_header(name)))
            return fail(error, STATUS_INVALID, "%s: a name is one line of 1 to %d bytes", position,
                        MAX_RULE_NAME_LENGTH);
        if (!compile_rule(rule, position, rules, error))
            return fail_context(error, "%s", name ? name : position);
    }
    return true;
}

/* All that holds no secret. The result borrows from `rules`. */
static bool compile_plain(const json_t *document, EgressPolicy *policy, Buffer *rules,
                          GError **error)
{
    json_t *limits = NULL;
    uint32_t allow = true;
    int64_t bandwidth = 0, connections = 0;
    if (!json_member_word(document, "default", actions, &allow, error) ||
        !compile_rules(document, rules, error) ||
        !json_member_object(document, "limits", &limits, error) ||
        !json_only_members(limits, (const char *[]){"kibPerSecond", "connections", NULL}, error) ||
        !json_member_number(limits, "kibPerSecond", 1, INT32_MAX, &bandwidth, error) ||
        !json_member_number(limits, "connections", 1, INT32_MAX, &connections, error))
        return false;
    *policy = (EgressPolicy){.rules = buffer_bytes(rules),
                             .deny_by_default = !allow,
                             .kib_per_second = (uint32_t)bandwidth,
                             .max_connections = (uint32_t)connections};
    return true;
}

static bool is_proxy_url(const char *url)
{
    if (!g_str_has_prefix(url, "socks5://") && !g_str_has_prefix(url, "http://"))
        return false;
    uint16_t port;
    g_autofree char *address = g_ascii_strdown(strchr(url, '/') + 2, -1);
    g_autofree char *host = host_split_port(address, &port);
    return host && port && (host_is_name(host) || g_hostname_is_ip_address(host));
}

static bool read_proxy(const char *tenant, const json_t *given, const json_t *earlier,
                       json_t *document, GError **error)
{
    const char *url = "", *user = "", *password = "";
    if (!json_only_members(given, (const char *[]){"url", "username", "password", NULL}, error) ||
        !json_member_text(given, "url", &url, error) ||
        !json_member_text(given, "username", &user, error) ||
        !json_member_text(given, "password", &password, error))
        return false;
    /* The text is not repeated, since people put passwords into it. */
    if (!is_proxy_url(url))
        return fail(error, STATUS_INVALID,
                    "it must be a SOCKS5 or HTTP proxy's HOST:PORT, with no user or path");
    if (strlen(user) > MAX_LOGIN_LENGTH || strlen(password) > MAX_LOGIN_LENGTH)
        return fail(error, STATUS_INVALID, "username and password may have %d bytes each",
                    MAX_LOGIN_LENGTH);
    if (*password && !*user)
        return fail(error, STATUS_INVALID, "a password needs a username");

    json_t *proxy = json_pack("{s:s, s:s*}", "url", url, "username", *user ? user : NULL);
    json_object_set_new(document, "proxy", proxy);
    bool same = json_equal(json_object_get(earlier, "url"), json_object_get(proxy, "url"));
    json_t *kept = same ? json_object_get(earlier, "password") : NULL;
    return !*password ||
           json_object_set_new(proxy, "password", hidden_seal(tenant, password, kept, error)) == 0;
}

json_t *network_read(const char *tenant, json_t *settings, const json_t *earlier, GError **error)
{
    static const char *const known[] = {"default", "rules", "limits", "headers", "proxy", NULL};
    auto_buffer Buffer rules = {0};
    json_t *headers = NULL, *proxy = NULL;
    if (!json_only_members(settings, known, error) ||
        !compile_plain(settings, &(EgressPolicy){0}, &rules, error) ||
        !json_member_object(settings, "headers", &headers, error) ||
        !json_member_object(settings, "proxy", &proxy, error))
        return NULL;

    g_autoptr(json_t) document = json_pack("{s:i}", "version", VERSION);
    const char *key;
    json_t *member;
    json_object_foreach (settings, key, member)
        if (!json_is_null(member))
            json_object_set(document, key, member);
    if (proxy && !read_proxy(tenant, proxy, json_object_get(earlier, "proxy"), document, error)) {
        fail_context(error, "the proxy");
        return NULL;
    }
    json_t *stored = headers_read(tenant, headers, json_object_get(earlier, "headers"), error);
    return json_object_set_new(document, "headers", stored) == 0 ? g_steal_pointer(&document)
                                                                 : NULL;
}

json_t *network_of(const Sandbox *sandbox, GError **error)
{
    g_autoptr(json_t) document =
        json_parse_object(bytes_of_text(sandbox->network ? sandbox->network : ""), error);
    if (json_integer_value(json_object_get(document, "version")) <= VERSION)
        return g_steal_pointer(&document);
    fail(error, STATUS_INTERNAL, "the network policy is from a later release of Space");
    return NULL;
}

char *network_text(const json_t *document, GError **error)
{
    g_autofree char *text = json_dumps(document, JSON_COMPACT);
    if (strlen(text) <= MAX_DOCUMENT_SIZE)
        return g_steal_pointer(&text);
    fail(error, STATUS_INVALID, "the network policy is larger than 256 KiB");
    return NULL;
}

json_t *network_describe(const json_t *document)
{
    json_t *shown = json_pack("{s:s, s:[], s:{}, s:n, s:{}}", "default", "allow", "rules",
                              "headers", "proxy", "limits");
    g_autoptr(json_t) copy = json_deep_copy(document);
    json_object_update_existing(shown, copy);
    hidden_redact(json_object_get(shown, "proxy"));
    const char *service;
    json_t *headers;
    json_object_foreach (json_object_get(shown, "headers"), service, headers)
        hidden_redact(headers);
    return shown;
}

static char *proxy_url(const char *tenant, const json_t *proxy, GError **error)
{
    const char *url = json_string_value(json_object_get(proxy, "url"));
    const char *user = json_string_value(json_object_get(proxy, "username"));
    const json_t *sealed = json_object_get(proxy, "password");
    if (!user)
        return g_strdup(url ? url : "");
    auto_secret char *password = sealed ? hidden_open(tenant, sealed, error) : g_strdup("");
    if (!password)
        return NULL;
    g_autofree char *escaped_user = g_uri_escape_string(user, NULL, FALSE);
    auto_secret char *escaped_password = g_uri_escape_string(password, NULL, FALSE);
    const char *address = strchr(url, '/') + 2;
    return g_strdup_printf("%.*s%s:%s@%s", (int)(address - url), url, escaped_user,
                           escaped_password, address);
}

bool network_compile(const Sandbox *sandbox, Buffer *encoded, GError **error)
{
    auto_buffer Buffer rules = {0}, intercepted = {0};
    EgressPolicy policy;
    g_autoptr(json_t) document = network_of(sandbox, error);
    if (!document || !compile_plain(document, &policy, &rules, error))
        return false;
    auto_secret char *proxy = proxy_url(sandbox->tenant, json_object_get(document, "proxy"), error);
    if (!proxy)
        return fail_context(error, "the proxy's password");

    const char *service;
    json_t *headers;
    json_object_foreach (json_object_get(document, "headers"), service, headers)
        if (json_object_size(headers) > 0)
            service_intercept(service, &intercepted);

    g_autoptr(GPtrArray) served = credential_store_served(sandbox, error);
    if (!served)
        return false;
    for (unsigned i = 0; i < served->len; i++)
        TEXT_LIST_FOREACH (own, ((Credential *)served->pdata[i])->services)
            service_intercept(own, &intercepted);

    policy.revision = sandbox->revision + 1;
    policy.intercepted = text_list_of(&intercepted);
    policy.proxy = proxy;
    message_encode(&egress_policy_schema, &policy, encoded);
    return true;
}

bool network_send(const Sandbox *sandbox, Bytes body, Buffer *reply, GError **error)
{
    return network_compile(sandbox, reply, error);
}
