#include "wire/egress_rules.h"

#include "base/error.h"

/* Each proxy on a request's way may decode its path once more. */
#define MAX_DECODINGS 3

#define RULE_FOREACH(rule, policy) \
    for (Bytes rest = (policy)->rules; message_list_next(&egress_rule_schema, &rest, &(rule));)

typedef enum {
    MATCH_NONE,
    MATCH_ADDRESS,
    MATCH_NAME,
} HostMatch;

static bool parse_ports(const char *text, guint64 *first, guint64 *last)
{
    const char *hyphen = strchr(text, '-');
    g_autofree char *start = g_strndup(text, strcspn(text, "-"));
    return g_ascii_string_to_unsigned(start, 10, 1, UINT16_MAX, first, NULL) &&
           g_ascii_string_to_unsigned(hyphen ? hyphen + 1 : text, 10, *first, UINT16_MAX, last,
                                      NULL);
}

static bool is_about_requests(const EgressRule *rule)
{
    return rule->methods.size > 0 || rule->paths.size > 0;
}

static bool is_visible_ascii(const char *text)
{
    while (g_ascii_isgraph(*text))
        text++;
    return !*text;
}

static bool decode_once(GString *path)
{
    size_t size = 0;
    for (const char *c = path->str; c < path->str + path->len; c++) {
        bool escape = *c == '%' && g_ascii_isxdigit(c[1]) && g_ascii_isxdigit(c[2]);
        path->str[size++] =
            (char)(escape ? g_ascii_xdigit_value(c[1]) << 4 | g_ascii_xdigit_value(c[2]) : *c);
        c += escape ? 2 : 0;
    }
    bool changed = size < path->len;
    g_string_truncate(path, size);
    return changed;
}

/* As the most lenient server reads it. NULL if servers disagree on where it leads. */
static char *normalise_path(const char *raw)
{
    g_autoptr(GString) path = g_string_new(raw);
    for (int decodings = 0; decode_once(path); decodings++)
        if (decodings == MAX_DECODINGS)
            return NULL;
    if (strlen(path->str) < path->len)
        return NULL;

    g_autoptr(GString) normal = g_string_new(NULL);
    g_auto(GStrv) segments = g_strsplit_set(path->str, "/\\", 0);
    for (char **segment = segments; *segment; segment++) {
        (*segment)[strcspn(*segment, ";")] = '\0';
        if (g_str_equal(*segment, ".."))
            return NULL;
        bool empty = !**segment || g_str_equal(*segment, ".");
        if (!empty || !segment[1])
            g_string_append_printf(normal, "/%s", empty ? "" : *segment);
    }
    return g_strdup(normal->str);
}

bool egress_rule_check(const EgressRule *rule, GError **error)
{
    TEXT_LIST_FOREACH (host, rule->hosts)
        if (!ip_range_parse(host, &(IpRange){0}) && !host_is_pattern(host))
            return fail(error, STATUS_INVALID, "\"%s\" is not an address, a CIDR, a name or *.name",
                        host);
    TEXT_LIST_FOREACH (port, rule->ports)
        if (!parse_ports(port, &(guint64){0}, &(guint64){0}))
            return fail(error, STATUS_INVALID,
                        "\"%s\" is not a port from 1 to 65535, or a range such as 8000-8999", port);
    TEXT_LIST_FOREACH (method, rule->methods)
        if (!*method || method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_")])
            return fail(error, STATUS_INVALID, "\"%s\" is not an HTTP method in upper case",
                        method);
    TEXT_LIST_FOREACH (path, rule->paths) {
        g_autofree char *normal = normalise_path(path);
        if ((*path != '/' && *path != '*') || !normal || !is_visible_ascii(path) ||
            strpbrk(path, "?#"))
            return fail(error, STATUS_INVALID,
                        "\"%s\" is not a path as in a URL: it starts with / or *, and has no "
                        "query, space or \"..\"",
                        path);
    }
    if (rule->protocol > EGRESS_UDP)
        return fail(error, STATUS_INVALID, "the protocol must be TCP or UDP");
    return rule->protocol != EGRESS_UDP || !is_about_requests(rule) ||
           fail(error, STATUS_INVALID, "a rule for UDP cannot have methods or paths");
}

/* In linear time, since a guest chooses the text and the control plane matches it too. */
static bool glob_matches(const char *pattern, const char *text)
{
    const char *end = text + strlen(text);
    size_t size = strcspn(pattern, "*");
    if (!pattern[size])
        return g_str_equal(pattern, text);
    if (strncmp(pattern, text, size) != 0)
        return false;
    do {
        text += size;
        pattern += size + 1;
        size = strcspn(pattern, "*");
        if (!pattern[size])
            return g_str_has_suffix(text, pattern);
    } while ((text = memmem(text, (size_t)(end - text), pattern, size)));
    return false;
}

/* Many servers ignore a path's case, and a slash at its end. */
static bool loosely_matches(const char *given_pattern, const char *given_path)
{
    g_autofree char *pattern = g_ascii_strdown(given_pattern, -1);
    g_autofree char *path = g_ascii_strdown(given_path, -1);
    g_autofree char *other = g_str_has_suffix(path, "/") ? g_strndup(path, strlen(path) - 1)
                                                         : g_strconcat(path, "/", NULL);
    return glob_matches(pattern, path) || glob_matches(pattern, other);
}

static bool paths_match(TextList patterns, const char *target, bool allow)
{
    if (patterns.size == 0)
        return true;
    g_autofree char *raw = g_strndup(target, strcspn(target, "?#"));
    g_autofree char *normal = normalise_path(raw);
    if (!normal)
        return !allow;

    TEXT_LIST_FOREACH (pattern, patterns) {
        g_autofree char *rooted = normalise_path(pattern);
        if (!rooted)
            continue;
        const char *plain = *pattern == '*' ? rooted + 1 : rooted;
        if (allow ? glob_matches(pattern, raw) && glob_matches(plain, normal)
                  : loosely_matches(pattern, raw) || loosely_matches(plain, normal))
            return true;
    }
    return false;
}

bool egress_path_allowed(TextList patterns, const char *target)
{
    return paths_match(patterns, target, true);
}

static bool methods_match(const EgressRule *rule, const char *method)
{
    TEXT_LIST_FOREACH (item, rule->methods)
        if ((rule->allow ? strcmp(item, method) : g_ascii_strcasecmp(item, method)) == 0)
            return true;
    return rule->methods.size == 0;
}

/* With no address, only what covers all addresses matches one. 0.0.0.0/0 covers IPv6 too. */
static HostMatch match_host(const EgressRule *rule, const char *name, const Ip *address)
{
    HostMatch match = rule->hosts.size == 0 ? MATCH_ADDRESS : MATCH_NONE;
    TEXT_LIST_FOREACH (host, rule->hosts) {
        IpRange range;
        if (host_matches(host, name))
            match = MATCH_NAME;
        else if (g_str_equal(host, "0.0.0.0/0") ||
                 (address && ip_range_parse(host, &range) && ip_range_contains(range, *address) &&
                  ip_is_v4(*address) == ip_is_v4(range.first)))
            return MATCH_ADDRESS;
    }
    return match;
}

static HostMatch match_destination(const EgressRule *rule, const Destination *destination,
                                   EgressProtocol protocol)
{
    bool on_port = rule->ports.size == 0;
    guint64 first, last;
    TEXT_LIST_FOREACH (ports, rule->ports)
        on_port |= parse_ports(ports, &first, &last) && first <= destination->port &&
                   destination->port <= last;
    uint32_t wanted = is_about_requests(rule) ? EGRESS_TCP : rule->protocol;
    bool on_protocol =
        wanted == EGRESS_ANY_PROTOCOL || (wanted == EGRESS_UDP) == (protocol == EGRESS_UDP);
    return on_port && on_protocol ? match_host(rule, destination->host, &destination->address)
                                  : MATCH_NONE;
}

static Verdict by_rule(const EgressRule *rule, HostMatch match)
{
    return (Verdict){rule->allow, match == MATCH_NAME, .rule = rule->name};
}

static Verdict by_default(const EgressPolicy *policy)
{
    return (Verdict){!policy->deny_by_default, .rule = EGRESS_DEFAULT_RULE};
}

Verdict egress_judge_name(const EgressPolicy *policy, const char *name)
{
    EgressRule rule;
    RULE_FOREACH (rule, policy) {
        HostMatch match = match_host(&rule, name, NULL);
        bool partial = rule.ports.size > 0 || rule.protocol || is_about_requests(&rule);
        if (match && (rule.allow || !partial))
            return by_rule(&rule, match);
    }
    return by_default(policy);
}

Verdict egress_judge_connection(const EgressPolicy *policy, const Destination *destination,
                                EgressProtocol protocol)
{
    /* A rule that denies some requests lets nothing through that the later ones would deny. */
    bool inspect = false, by_name = false, decided = false;
    Verdict verdict = by_default(policy);
    EgressRule rule;
    RULE_FOREACH (rule, policy) {
        HostMatch match = match_destination(&rule, destination, protocol);
        bool requests = is_about_requests(&rule);
        if (!match || (requests && rule.allow && protocol != EGRESS_HTTP))
            continue;
        /* A request that the deciding rule passes over may yet be allowed for its name. */
        by_name |= match == MATCH_NAME && (rule.allow || !decided);
        bool last = !requests || protocol != EGRESS_HTTP;
        if (!decided && (last || rule.allow)) {
            verdict = by_rule(&rule, match);
            decided = true;
        }
        if (last)
            break;
        inspect = true;
    }
    verdict.inspect = inspect && verdict.allow;
    verdict.by_name = by_name;
    return verdict;
}

Verdict egress_judge_request(const EgressPolicy *policy, const Destination *destination,
                             const char *method, const char *target)
{
    EgressRule rule;
    RULE_FOREACH (rule, policy) {
        HostMatch match = match_destination(&rule, destination, EGRESS_HTTP);
        if (match && methods_match(&rule, method) && paths_match(rule.paths, target, rule.allow))
            return by_rule(&rule, match);
    }
    return by_default(policy);
}

bool egress_intercepts(const EgressPolicy *policy, const char *name, uint16_t port)
{
    TEXT_LIST_FOREACH (entry, policy->intercepted) {
        uint16_t wanted;
        g_autofree char *pattern = host_split_port(entry, &wanted);
        if (pattern && wanted == port && host_matches(pattern, name))
            return true;
    }
    return false;
}

bool egress_has_names(const EgressPolicy *policy)
{
    EgressRule rule;
    RULE_FOREACH (rule, policy) {
        TEXT_LIST_FOREACH (host, rule.hosts)
            if (host_is_pattern(host))
                return true;
    }
    return false;
}

bool egress_opens_address(const EgressPolicy *policy, Ip address)
{
    EgressRule rule;
    RULE_FOREACH (rule, policy) {
        Ip listed;
        TEXT_LIST_FOREACH (host, rule.hosts)
            if (rule.allow && !is_about_requests(&rule) && rule.ports.size == 0 &&
                ip_parse(host, &listed) && ip_equal(listed, address))
                return true;
    }
    return false;
}

bool egress_has_requests(const EgressPolicy *policy)
{
    EgressRule rule;
    RULE_FOREACH (rule, policy) {
        if (is_about_requests(&rule))
            return true;
    }
    return false;
}
