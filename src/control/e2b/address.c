#include "control/e2b/address.h"

#include "base/error.h"
#include "control/json.h"

#define SANDBOX_HEADER "e2b-sandbox-id"
#define PORT_HEADER "e2b-sandbox-port"
#define API_KEY_PREFIX "e2b_"
#define INTERPRETER_PORT 49999

static bool fill_address(PortAddress *address, PortNaming naming, const char *sandbox,
                         const char *port, GError **error)
{
    guint64 number;
    if (!g_ascii_string_to_unsigned(port, 10, 1, UINT16_MAX, &number, NULL))
        return fail(error, STATUS_INVALID, "a port is a number from 1 to 65535, not \"%.16s\"",
                    port);
    if (!*sandbox || g_strlcpy(address->sandbox, sandbox, NAME_SIZE) >= NAME_SIZE)
        return fail(error, STATUS_INVALID, "a sandbox ID has 1 to %d characters", NAME_SIZE - 1);
    address->naming = naming;
    address->port = (unsigned)number;
    return true;
}

/* The labels before ".<domain>", in lower case; NULL for a host elsewhere. */
static char *labels_under(const char *host, const char *domain)
{
    size_t length = strcspn(host, ":"), domain_length = strlen(domain);
    while (length > 0 && host[length - 1] == '.')
        length--;
    if (length <= domain_length)
        return NULL;
    size_t dot = length - domain_length - 1;
    if (host[dot] != '.' || g_ascii_strncasecmp(host + dot + 1, domain, domain_length) != 0)
        return NULL;
    return g_ascii_strdown(host, (gssize)dot);
}

static bool read_host(const char *host, const char *domain, PortAddress *address, GError **error)
{
    g_autofree char *labels = labels_under(host, domain);
    if (!labels)
        return true;
    char *dot = strrchr(labels, '.');
    char *label = dot ? dot + 1 : labels;
    size_t digits = strspn(label, G_CSET_DIGITS);
    if (digits == 0 || label[digits] != '-')
        return true;
    /* A page may set cookies for the names below its own, so those are not the API's either. */
    if (dot)
        return fail(error, STATUS_INVALID, "a sandbox's host is <port>-<sandbox>.%s", domain);
    label[digits] = '\0';
    return fill_address(address, NAMED_BY_HOST, label + digits + 1, label, error);
}

bool e2b_address_read(const HttpHead *head, const char *domain, PortAddress *address,
                      GError **error)
{
    address->naming = NAMED_NOWHERE;
    if (head->host && !read_host(head->host, domain, address, error))
        return false;
    if (address->naming == NAMED_BY_HOST)
        return true;

    const char *sandbox = http_header(head, SANDBOX_HEADER), *port = http_header(head, PORT_HEADER);
    if (!sandbox && !port)
        return true;
    if (!sandbox || !port)
        return fail(error, STATUS_INVALID, "send both E2b-Sandbox-Id and E2b-Sandbox-Port");
    return fill_address(address, NAMED_BY_HEADERS, sandbox, port, error);
}

bool e2b_header_is_private(const HttpHeader *header)
{
    /* A guest's own server may well use the last two names, for keys of its own. */
    static const struct {
        const char *name, *value_prefix;
    } ours[] = {
        {SANDBOX_HEADER, ""},          {PORT_HEADER, ""},
        {TRAFFIC_TOKEN_HEADER, ""},    {"x-access-token", ""},
        {"x-api-key", API_KEY_PREFIX}, {"authorization", "bearer " API_KEY_PREFIX},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(ours); i++) {
        const char *prefix = ours[i].value_prefix;
        if (g_str_equal(header->name, ours[i].name))
            return g_ascii_strncasecmp(header->value, prefix, strlen(prefix)) == 0;
    }
    return false;
}

bool e2b_port_needs_token(const HttpHead *head, unsigned port)
{
    /* A list of what is open, so that no other spelling of /execute gets by. */
    static const char open[] = "^/(health|contexts(/[\\w-]+(/restart)?)?)(\\?|$)";
    return port == INTERPRETER_PORT && !g_str_equal(head->method, "OPTIONS") &&
           !g_regex_match_simple(open, head->target, G_REGEX_RAW, 0);
}

char *e2b_mask_host(const char *mask, unsigned port)
{
    char number[sizeof "65535"];
    g_snprintf(number, sizeof number, "%u", port);
    GString *host = g_string_new(mask);
    g_string_replace(host, "${PORT}", number, 0);
    return g_string_free(host, false);
}

void e2b_refuse_closed_port(HttpExchange *exchange, const PortAddress *address)
{
    g_autoptr(json_t) error = json_pack("{s:i, s:s, s:o, s:i}", "code", 502, "message",
                                        "The sandbox is running but port is not open", "sandboxId",
                                        json_text(address->sandbox), "port", address->port);
    json_respond(exchange, 502, error, NULL);
}
