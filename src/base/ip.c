#include "base/ip.h"

#include <arpa/inet.h>
#include <glib.h>

#define V4_OFFSET 12

static const Ip v4_prefix = {{[10] = 0xff, 0xff}};

bool ip_parse(const char *text, Ip *ip)
{
    *ip = v4_prefix;
    return inet_pton(AF_INET, text, ip->bytes + V4_OFFSET) == 1 ||
           inet_pton(AF_INET6, text, ip->bytes) == 1;
}

IpText ip_text(Ip ip)
{
    IpText result;
    if (ip_is_v4(ip))
        inet_ntop(AF_INET, ip.bytes + V4_OFFSET, result.text, sizeof result.text);
    else
        inet_ntop(AF_INET6, ip.bytes, result.text, sizeof result.text);
    return result;
}

bool ip_equal(Ip a, Ip b)
{
    return memcmp(a.bytes, b.bytes, sizeof a.bytes) == 0;
}

bool ip_is_v4(Ip ip)
{
    return memcmp(ip.bytes, v4_prefix.bytes, V4_OFFSET) == 0;
}

bool ip_is_loopback(Ip ip)
{
    return ip_is_v4(ip) ? ip.bytes[V4_OFFSET] == IN_LOOPBACKNET : ip_equal(ip, (Ip){{[15] = 1}});
}

Ip ip_of_v4(struct in_addr address)
{
    Ip ip = v4_prefix;
    memcpy(ip.bytes + V4_OFFSET, &address, sizeof address);
    return ip;
}

struct in_addr ip_v4(Ip ip)
{
    struct in_addr address;
    memcpy(&address, ip.bytes + V4_OFFSET, sizeof address);
    return address;
}

Ip ip_of_socket(const struct sockaddr *address, uint16_t *port)
{
    const struct sockaddr_in *v4 = (const void *)address;
    if (port)
        *port = ntohs(v4->sin_port); /* both families have it here */
    if (address->sa_family == AF_INET)
        return ip_of_v4(v4->sin_addr);
    Ip ip;
    memcpy(ip.bytes, &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr, sizeof ip);
    return ip;
}

socklen_t ip_to_socket(Ip ip, uint16_t port, SocketAddress *address)
{
    if (ip_is_v4(ip)) {
        address->v4 = (struct sockaddr_in){AF_INET, htons(port), ip_v4(ip)};
        return sizeof address->v4;
    }
    address->v6 = (struct sockaddr_in6){AF_INET6, htons(port)};
    memcpy(&address->v6.sin6_addr, ip.bytes, sizeof ip);
    return sizeof address->v6;
}

bool ip_range_parse(const char *text, IpRange *range)
{
    char address[INET6_ADDRSTRLEN];
    size_t size = strcspn(text, "/");
    if (size >= sizeof address)
        return false;
    *(char *)mempcpy(address, text, size) = '\0';

    guint64 width = strchr(address, ':') ? 128 : 32, bits = width;
    if (!ip_parse(address, &range->first) ||
        (text[size] && !g_ascii_string_to_unsigned(text + size + 1, 10, 0, width, &bits, NULL)))
        return false;
    range->bits = (unsigned)(128 - width + bits);
    return true;
}

bool ip_range_contains(IpRange range, Ip ip)
{
    unsigned whole = range.bits / 8, rest = range.bits % 8;
    return memcmp(range.first.bytes, ip.bytes, whole) == 0 &&
           (rest == 0 || (range.first.bytes[whole] ^ ip.bytes[whole]) >> (8 - rest) == 0);
}
