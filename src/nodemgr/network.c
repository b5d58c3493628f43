#include "nodemgr/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/if_tun.h>
#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/error.h"
#include "nodemgr/file.h"
#include "wire/guest.h"

#define TAP_NAME "guest"
#define LOOPBACK_INDEX 1

typedef struct mnl_socket Netlink;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Netlink, mnl_socket_close)

/* Holds any request here, and any reply. */
typedef union {
    struct nlmsghdr header;
    char space[1024];
} Message;

static const struct {
    const char *path, *value;
} settings[] = {
    {"/proc/sys/net/ipv4/ip_forward", "0"},           /* a new namespace inherits the host's */
    {"/proc/sys/net/ipv4/icmp_echo_ignore_all", "1"}, /* else every address would seem to answer */
    {"/proc/sys/net/ipv4/icmp_ratemask", "0"},        /* every refusal is sent */
};

static int home = -1;

static Netlink *netlink_open(int protocol, GError **error)
{
    Netlink *netlink = mnl_socket_open2(protocol, SOCK_CLOEXEC);
    if (!netlink)
        fail_errno(error, "cannot open a netlink socket");
    return netlink;
}

/* Returns the request's own header, zeroed. */
static void *message_start(Message *message, uint16_t type, uint16_t flags, size_t header_size)
{
    mnl_nlmsg_put_header(message);
    message->header.nlmsg_type = type;
    message->header.nlmsg_flags = NLM_F_REQUEST | flags;
    return mnl_nlmsg_put_extra_header(&message->header, header_size);
}

/* Replaces the request with its reply. Sets errno. */
static bool exchange(Netlink *netlink, Message *message)
{
    if (mnl_socket_sendto(netlink, message, message->header.nlmsg_len) < 0)
        return false;
    ssize_t size = mnl_socket_recvfrom(netlink, message, sizeof *message);
    return size >= 0 && mnl_cb_run(message, (size_t)size, 0, 0, NULL, NULL) != MNL_CB_ERROR;
}

static bool raise_link(Netlink *netlink, int index, const char *mac)
{
    Message message = {0};
    struct ifinfomsg *link = message_start(&message, RTM_SETLINK, NLM_F_ACK, sizeof *link);
    *link = (struct ifinfomsg){.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    if (mac)
        mnl_attr_put(&message.header, IFLA_ADDRESS, ETH_ALEN, ether_aton(mac));
    return exchange(netlink, &message);
}

static bool add_gateway_address(Netlink *netlink, int tap)
{
    Message message = {0};
    struct ifaddrmsg *address =
        message_start(&message, RTM_NEWADDR, NLM_F_ACK | NLM_F_CREATE, sizeof *address);
    *address = (struct ifaddrmsg){
        .ifa_family = AF_INET, .ifa_prefixlen = GUEST_PREFIX_LENGTH, .ifa_index = (unsigned)tap};
    mnl_attr_put_u32(&message.header, IFA_LOCAL, inet_addr(GATEWAY_ADDRESS));
    return exchange(netlink, &message);
}

static bool add_guest_neighbour(Netlink *netlink, int tap)
{
    Message message = {0};
    struct ndmsg *neighbour = message_start(
        &message, RTM_NEWNEIGH, NLM_F_ACK | NLM_F_CREATE | NLM_F_REPLACE, sizeof *neighbour);
    *neighbour =
        (struct ndmsg){.ndm_family = AF_INET, .ndm_ifindex = tap, .ndm_state = NUD_PERMANENT};
    mnl_attr_put_u32(&message.header, NDA_DST, inet_addr(GUEST_ADDRESS));
    mnl_attr_put(&message.header, NDA_LLADDR, ETH_ALEN, ether_aton(GUEST_MAC));
    return exchange(netlink, &message);
}

static bool make_everything_local(Netlink *netlink)
{
    Message message = {0};
    struct rtmsg *route =
        message_start(&message, RTM_NEWROUTE, NLM_F_ACK | NLM_F_CREATE, sizeof *route);
    *route = (struct rtmsg){
        .rtm_family = AF_INET,
        .rtm_table = RT_TABLE_MAIN,
        .rtm_protocol = RTPROT_STATIC,
        .rtm_scope = RT_SCOPE_HOST,
        .rtm_type = RTN_LOCAL,
    };
    mnl_attr_put_u32(&message.header, RTA_OIF, LOOPBACK_INDEX);
    return exchange(netlink, &message);
}

static bool disable_ipv6(GError **error)
{
    g_autoptr(GError) problem = NULL;
    file_set(AT_FDCWD, "/proc/sys/net/ipv6/conf/all/disable_ipv6", "1", &problem);
    /* A kernel without IPv6 has no such setting. */
    if (!problem || error_status(problem) == STATUS_NOT_FOUND)
        return true;
    g_propagate_error(error, g_steal_pointer(&problem));
    return false;
}

bool network_start(GError **error)
{
    return (home = file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, error)) >= 0;
}

int network_enter_new(GError **error)
{
    if (unshare(CLONE_NEWNET) < 0) {
        fail_errno(error, "cannot make a network namespace");
        return -1;
    }
    auto_fd int tap = file_open(AT_FDCWD, "/dev/net/tun", O_RDWR | O_NONBLOCK, error);
    if (tap < 0)
        return -1;
    struct ifreq request = {.ifr_name = TAP_NAME, .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    if (ioctl(tap, TUNSETIFF, &request) < 0) {
        fail_errno(error, "cannot make a tap device");
        return -1;
    }
    return g_steal_fd(&tap);
}

bool network_configure(GError **error)
{
    if (!disable_ipv6(error))
        return false;
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        if (!file_set(AT_FDCWD, settings[i].path, settings[i].value, error))
            return false;

    g_autoptr(Netlink) netlink = netlink_open(NETLINK_ROUTE, error);
    if (!netlink)
        return false;
    int tap = (int)if_nametoindex(TAP_NAME);
    if (tap == 0 || !raise_link(netlink, LOOPBACK_INDEX, NULL) ||
        !raise_link(netlink, tap, GATEWAY_MAC) || !add_gateway_address(netlink, tap) ||
        !add_guest_neighbour(netlink, tap) || !make_everything_local(netlink))
        return fail_errno(error, "cannot set up the jail's network");
    return true;
}

void network_return(void)
{
    if (setns(home, CLONE_NEWNET) < 0)
        g_error("cannot return to the node manager's network: %s", g_strerror(errno));
}

bool network_find_peer(int pidfd, uint64_t inode, uint64_t *peer, GError **error)
{
    if (setns(pidfd, CLONE_NEWNET) < 0)
        return fail_errno(error, "cannot enter the jail's network");
    g_autoptr(Netlink) netlink = netlink_open(NETLINK_SOCK_DIAG, error);
    network_return();
    if (!netlink)
        return false;

    Message message = {0};
    struct unix_diag_req *query = message_start(&message, SOCK_DIAG_BY_FAMILY, 0, sizeof *query);
    *query = (struct unix_diag_req){
        .sdiag_family = AF_UNIX,
        .udiag_ino = (uint32_t)inode,
        .udiag_show = UDIAG_SHOW_PEER,
        .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE},
    };
    if (!exchange(netlink, &message))
        return fail_errno(error, "cannot look up the channel's socket with unix_diag");

    const struct nlattr *attribute;
    mnl_attr_for_each(attribute, &message.header, sizeof(struct unix_diag_msg))
    {
        if (mnl_attr_get_type(attribute) == UNIX_DIAG_PEER) {
            *peer = mnl_attr_get_u32(attribute);
            return true;
        }
    }
    return fail(error, STATUS_NOT_FOUND, "the channel's socket has no peer");
}
