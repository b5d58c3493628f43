#include "base/reach.h"

#include <linux/rtnetlink.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/host.h"

/* clang-format off */
#define V4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, 96 + (bits)}
/* clang-format on */

static const IpRange closed[] = {
    V4(0, 0, 0, 0, 8), /* this host */
    V4(10, 0, 0, 0, 8),
    V4(100, 64, 0, 0, 10), /* carriers, VPNs, and Alibaba's metadata */
    V4(127, 0, 0, 0, 8),
    V4(168, 63, 129, 16, 32), /* Azure's host */
    V4(169, 254, 0, 0, 16),   /* link-local, with most clouds' metadata */
    V4(172, 16, 0, 0, 12),
    V4(192, 0, 0, 0, 24),
    V4(192, 0, 2, 0, 24), /* documentation */
    V4(192, 88, 99, 0, 24),
    V4(192, 168, 0, 0, 16),
    V4(198, 18, 0, 0, 15),            /* benchmarks */
    V4(198, 51, 100, 0, 24),          /* documentation */
    V4(203, 0, 113, 0, 24),           /* the same */
    V4(224, 0, 0, 0, 3),              /* multicast, reserved, broadcast */
    {{{0x20, 0x01}}, 23},             /* protocols, with Teredo */
    {{{0x20, 0x01, 0x0d, 0xb8}}, 32}, /* documentation */
    {{{0x20, 0x02}}, 16},             /* 6to4 */
    {{{0x3f, 0xff}}, 20},             /* documentation */
};

static const IpRange global_unicast = {{{0x20}}, 3};
static const IpRange nat64 = {{{0x00, 0x64, 0xff, 0x9b}}, 96};

static Ip unwrap(Ip ip)
{
    return ip_range_contains(nat64, ip) ? ip_of_v4(ip_v4(ip)) : ip;
}

bool reach_is_public(Ip ip)
{
    ip = unwrap(ip);
    for (size_t i = 0; i < G_N_ELEMENTS(closed); i++)
        if (ip_range_contains(closed[i], ip))
            return false;
    return ip_is_v4(ip) || ip_range_contains(global_unicast, ip);
}

/* Without an answer from the kernel, it may be. */
static bool may_be_own(Ip ip)
{
    size_t size = ip_is_v4(ip) ? sizeof(struct in_addr) : sizeof ip;
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t address[sizeof ip];
    } message = {
        {NLMSG_LENGTH(sizeof(struct rtmsg) + RTA_LENGTH(size)), RTM_GETROUTE, NLM_F_REQUEST},
        {.rtm_family = ip_is_v4(ip) ? AF_INET : AF_INET6, .rtm_dst_len = (uint8_t)(size * 8)},
        {RTA_LENGTH(size), RTA_DST},
    };
    memcpy(message.address, ip.bytes + sizeof ip - size, size);

    auto_fd int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || send(fd, &message, message.header.nlmsg_len, 0) < 0 ||
        recv(fd, &message, sizeof message, 0) < (ssize_t)NLMSG_LENGTH(sizeof message.route))
        return true;
    /* An error says that there is no route, which an address of this host always has. */
    return message.header.nlmsg_type != NLMSG_ERROR && message.route.rtm_type != RTN_UNICAST;
}

/* `port` is 0 for all. */
static bool parse_opening(const char *text, IpRange *range, uint16_t *port)
{
    g_autofree char *host = host_split_port(text, port);
    return host && ip_range_parse(host, range);
}

bool reach_permits(const char *opened, Ip ip, uint16_t port)
{
    g_auto(GStrv) entries = host_split_list(opened);
    for (char **entry = entries; *entry; entry++) {
        IpRange range;
        uint16_t only;
        if (parse_opening(*entry, &range, &only) && ip_range_contains(range, unwrap(ip)) &&
            (only == 0 || only == port))
            return true;
    }
    return reach_is_public(ip) && !may_be_own(unwrap(ip));
}

bool reach_check_opened(const char *opened, GError **error)
{
    g_auto(GStrv) entries = host_split_list(opened);
    for (char **entry = entries; *entry; entry++)
        if (!parse_opening(*entry, &(IpRange){0}, &(uint16_t){0}))
            return fail(error, STATUS_INVALID,
                        "\"%s\" is not an address or a CIDR, with or without a port", *entry);
    return true;
}
