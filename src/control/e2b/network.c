#include "control/e2b/network.h"

#include "base/error.h"
#include "base/ip.h"
#include "control/json.h"

#define ALL_TRAFFIC "0.0.0.0/0"
#define INTERNET "allow_internet_access"
#define SOCKS5 "socks5://"

/* The document's "e2b" has these as they were given, since clients expect them back so. */
static const char *const lists[] = {"allowOut", "denyOut", "dnsServers", NULL};

typedef struct {
    bool has_name, has_all;
} Summary;

static bool add_rules(const json_t *settings, const char *key, const char *action, json_t *rules,
                      Summary *summary, GError **error)
{
    json_t *list = NULL, *item;
    size_t index;
    if (!json_member_array(settings, key, &list, error))
        return false;
    json_array_foreach (list, index, item) {
        const char *host = json_string_value(item);
        if (!host)
            return fail(error, STATUS_INVALID, "%s[%zu] must be a string", key, index);
        summary->has_name |= !ip_range_parse(host, &(IpRange){0});
        summary->has_all |= g_str_equal(host, ALL_TRAFFIC);
        json_array_append_new(rules, json_pack("{s:s, s:o, s:[O]}", "action", action, "name",
                                               json_sprintf("%s[%zu]", key, index), "hosts", item));
    }
    return true;
}

/* As on E2B, they are allowed only where allowOut has a name. */
static bool add_name_servers(const json_t *settings, bool needed, json_t *rules, GError **error)
{
    auto_buffer Buffer servers = {0};
    if (!json_member_text_list(settings, "dnsServers", NULL, &servers, error))
        return false;
    TEXT_LIST_FOREACH (server, text_list_of(&servers))
        if (!g_hostname_is_ip_address(server))
            return fail(error, STATUS_INVALID, "dnsServers: \"%.100s\" is not an address", server);
    return !needed || add_rules(settings, "dnsServers", "allow", rules, &(Summary){0}, error);
}

static bool translate_headers(const json_t *settings, json_t *policy, GError **error)
{
    json_t *hosts = NULL, *list, *rule;
    const char *host;
    size_t index;
    if (!json_member_object(settings, "rules", &hosts, error))
        return false;
    json_object_foreach (hosts, host, list) {
        json_t *merged = json_object();
        json_object_set_new(json_object_get(policy, "headers"), host, merged);
        if (!json_is_array(list))
            return fail(error, STATUS_INVALID, "rules[\"%.300s\"] must be an array", host);
        json_array_foreach (list, index, rule) {
            json_t *transform = NULL, *headers = NULL;
            if (!(json_is_object(rule) || fail(error, STATUS_INVALID, "it must be an object")) ||
                !json_only_members(rule, (const char *[]){"transform", NULL}, error) ||
                !json_member_object(rule, "transform", &transform, error) ||
                !json_only_members(transform, (const char *[]){"headers", NULL}, error) ||
                !json_member_object(transform, "headers", &headers, error))
                return fail_context(error, "rules[\"%.300s\"][%zu]", host, index);
            json_object_update(merged, headers);
        }
    }
    return true;
}

static bool translate_proxy(const json_t *settings, json_t *policy, GError **error)
{
    static const char *const known[] = {"address", "username", "password", "tls", NULL};
    json_t *proxy = NULL, *tls = NULL;
    const char *address = "";
    bool encrypted = false;
    if (!json_member_object(settings, "egressProxy", &proxy, error))
        return false;
    if (!json_only_members(proxy, known, error) ||
        !json_member_text(proxy, "address", &address, error) ||
        !json_member_object(proxy, "tls", &tls, error) ||
        !json_member_flag(tls, "enabled", &encrypted, error))
        return fail_context(error, "egressProxy");
    if (encrypted || json_object_size(tls) > (json_object_get(tls, "enabled") ? 1 : 0))
        return fail(error, STATUS_UNSUPPORTED, "the option egressProxy.tls is not supported");
    if (proxy)
        json_object_set_new(policy, "proxy",
                            json_pack("{s:s+, s:O*, s:O*}", "url", SOCKS5, address, "username",
                                      json_object_get(proxy, "username"), "password",
                                      json_object_get(proxy, "password")));
    return true;
}

json_t *e2b_network_read(const char *tenant, json_t *settings, const json_t *earlier,
                         GError **error)
{
    static const char *const known[] = {"allowOut",    "denyOut", "dnsServers", "rules",
                                        "egressProxy", INTERNET,  NULL};
    g_autoptr(json_t) policy = json_pack("{s:[], s:{}, s:O*}", "rules", "headers", "limits",
                                         json_object_get(earlier, "limits"));
    json_t *rules = json_object_get(policy, "rules");
    Summary allowed = {0}, denied = {0};
    bool internet = true;
    if (!json_only_members(settings, known, error) ||
        !json_member_flag(settings, INTERNET, &internet, error) ||
        !add_rules(settings, "allowOut", "allow", rules, &allowed, error) ||
        !add_name_servers(settings, allowed.has_name, rules, error) ||
        !add_rules(settings, "denyOut", "deny", rules, &denied, error) ||
        !translate_headers(settings, policy, error) || !translate_proxy(settings, policy, error))
        return NULL;
    if (!internet)
        json_array_append_new(rules, json_pack("{s:s, s:s}", "action", "deny", "name", INTERNET));

    g_autoptr(json_t) document = network_read(tenant, policy, earlier, error);
    if (!document)
        return NULL;
    /* As on E2B: whoever writes this takes it for a restriction. */
    if (allowed.has_name && internet && !denied.has_all) {
        fail(error, STATUS_INVALID,
             "allowOut has a domain, but everything else is allowed too: add ALL_TRAFFIC "
             "(" ALL_TRAFFIC ") to denyOut");
        return NULL;
    }
    json_t *given = json_pack("{s:b}", INTERNET, internet);
    for (const char *const *key = lists; *key; key++)
        if (json_is_array(json_object_get(settings, *key)))
            json_object_set(given, *key, json_object_get(settings, *key));
    json_object_set_new(document, "e2b", given);
    return g_steal_pointer(&document);
}

void e2b_network_describe(const json_t *document, json_t *description)
{
    json_t *network = json_object_get(description, "network");
    const json_t *given = json_object_get(document, "e2b");
    for (const char *const *key = lists; *key; key++)
        json_object_set(network, *key, json_object_get(given, *key));

    g_autoptr(json_t) shown = network_describe(document);
    bool closed = json_is_false(json_object_get(given, INTERNET)) ||
                  g_str_equal(json_string_value(json_object_get(shown, "default")), "deny");
    json_object_set_new(description, "allowInternetAccess", json_boolean(!closed));

    g_autoptr(json_t) rules = json_object();
    const char *host;
    json_t *headers;
    json_object_foreach (json_object_get(shown, "headers"), host, headers)
        json_object_set_new(rules, host, json_pack("[{s:{s:O}}]", "transform", "headers", headers));
    if (json_object_size(rules) > 0)
        json_object_set(network, "rules", rules);

    const json_t *proxy = json_object_get(shown, "proxy");
    const char *url = json_string_value(json_object_get(proxy, "url"));
    if (url && g_str_has_prefix(url, SOCKS5))
        json_object_set_new(network, "egressProxy",
                            json_pack("{s:s, s:O*}", "address", url + strlen(SOCKS5), "username",
                                      json_object_get(proxy, "username")));
}
