#include "base/proxy.h"

#include "base/error.h"

#define SOCKS_PORT 1080
#define HTTP_PORT 80

static bool copy_part(char *to, size_t capacity, const char *part)
{
    return g_strlcpy(to, part ? part : "", capacity) < capacity;
}

bool proxy_parse(const char *url, Proxy *proxy, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_HAS_PASSWORD, NULL);
    const char *host = uri ? g_uri_get_host(uri) : NULL;
    if (!host || g_uri_get_port(uri) == 0 || strlen(g_uri_get_path(uri)) > 1)
        return fail(error, STATUS_INVALID, "the proxy must be a URL such as http://HOST:PORT");

    const char *scheme = g_uri_get_scheme(uri);
    *proxy = (Proxy){.socks = g_str_equal(scheme, "socks5") || g_str_equal(scheme, "socks5h")};
    if (!proxy->socks && !g_str_equal(scheme, "http"))
        return fail(error, STATUS_INVALID, "the proxy's URL must start with http:// or socks5://");
    int port = g_uri_get_port(uri);
    proxy->port = port > 0 ? (uint16_t)port : proxy->socks ? SOCKS_PORT : HTTP_PORT;

    if (ip_parse(host, &(Ip){0}))
        g_strlcpy(proxy->host, host, sizeof proxy->host);
    else if (!host_normalise(bytes_of_text(host), proxy->host))
        return fail(error, STATUS_INVALID, "the proxy's host is neither a name nor an address");
    return (copy_part(proxy->user, sizeof proxy->user, g_uri_get_user(uri)) &&
            copy_part(proxy->password, sizeof proxy->password, g_uri_get_password(uri))) ||
           fail(error, STATUS_INVALID, "the proxy's user and password may have 255 bytes each");
}

char *proxy_authorization(const Proxy *proxy)
{
    g_autofree char *login = g_strconcat(proxy->user, ":", proxy->password, NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)login, strlen(login));
    return *proxy->user ? g_strconcat("Basic ", encoded, NULL) : NULL;
}

static bool covers(const char *entry, const char *name, Ip address)
{
    IpRange range;
    if (ip_range_parse(entry, &range))
        return ip_range_contains(range, address);
    g_autofree char *domain = g_ascii_strdown(entry + strspn(entry, "*."), -1);
    g_autofree char *below = g_strconcat("*.", domain, NULL);
    return !*domain || host_matches(domain, name) || host_matches(below, name);
}

bool proxy_is_bypassed(const char *no_proxy, const char *name, Ip address)
{
    g_auto(GStrv) entries = host_split_list(no_proxy);
    for (char **entry = entries; *entry; entry++)
        if (covers(*entry, name, address))
            return true;
    return false;
}
