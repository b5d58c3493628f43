#include "control/egress/service.h"

#include "base/error.h"
#include "base/host.h"

#define HTTPS_PORT 443
#define MAX_HEADER_NAME_LENGTH 128

char *service_normalise(const char *text, GError **error)
{
    uint16_t port;
    g_autofree char *lower = g_ascii_strdown(text, -1);
    g_autofree char *host = host_split_port(lower, &port);
    if (!host || !host_is_pattern(host) || g_str_equal(host, "*")) {
        fail(error, STATUS_INVALID, "\"%.300s\" is not a name or *.name, with or without a :port",
             text);
        return NULL;
    }
    return port && port != HTTPS_PORT ? g_strdup_printf("%s:%u", host, port)
                                      : g_steal_pointer(&host);
}

unsigned service_closeness(const char *service, const EgressTarget *target)
{
    uint16_t port;
    g_autofree char *host = host_split_port(service, &port);
    if (!host || (port ? port : HTTPS_PORT) != target->port || !host_matches(host, target->host))
        return 0;
    return *host == '*' ? (unsigned)strlen(host) : UINT_MAX;
}

void service_intercept(const char *service, Buffer *intercepted)
{
    g_autofree char *entry =
        g_strconcat(service, strchr(service, ':') ? "" : ":" G_STRINGIFY(HTTPS_PORT), NULL);
    text_list_add(intercepted, entry);
}

bool service_check_header(const char *name, GError **error)
{
    static const char *const framing[] = {
        "host",    "content-length", "transfer-encoding", "connection", "keep-alive",       "te",
        "trailer", "upgrade",        "http2-settings",    "expect",     "proxy-connection", NULL};
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "!#$%&'*+-.^_`|~");
    if (length == 0 || length > MAX_HEADER_NAME_LENGTH || name[length])
        return fail(error, STATUS_INVALID,
                    "a header's name is up to %d letters, digits and signs such as - and _",
                    MAX_HEADER_NAME_LENGTH);
    g_autofree char *lower = g_ascii_strdown(name, -1);
    return !g_strv_contains(framing, lower) ||
           fail(error, STATUS_INVALID, "the header %s cannot be set: it belongs to the connection",
                name);
}

bool service_fits_header(const char *value)
{
    while (*value && (!g_ascii_iscntrl(*value) || *value == '\t'))
        value++;
    return !*value;
}
