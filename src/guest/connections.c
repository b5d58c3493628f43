#include "guest/connections.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "guest/kernel.h"
#include "guest/resource.h"
#include "wire/guest.h"

#define WAITING_STATES (1 << TCP_ESTABLISHED | 1 << TCP_FIN_WAIT2)

static void ask(int fd, uint16_t type, uint16_t flags, uint8_t family, struct inet_diag_sockid id)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 request;
    } message = {
        {sizeof message, type, NLM_F_REQUEST | flags},
        {family, IPPROTO_TCP, .idiag_states = WAITING_STATES, .id = id},
    };
    send(fd, &message, sizeof message, 0);
}

/* An IPv6 socket has the address mapped, in its last word. */
static bool leads_out(const struct inet_diag_msg *found)
{
    size_t word = found->idiag_family == AF_INET ? 0 : 3;
    in_addr_t own = inet_addr(GUEST_ADDRESS);
    return found->id.idiag_src[word] == own && found->id.idiag_dst[word] != own;
}

/* The kernel lists the sockets on one descriptor, and is told on the other which to destroy. */
static void abort_family(int list, int orders, uint8_t family)
{
    _Alignas(struct nlmsghdr) char memory[8 * KIB];
    ask(list, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, family, (struct inet_diag_sockid){0});
    for (ssize_t size; (size = recv(list, memory, sizeof memory, 0)) > 0;) {
        for (struct nlmsghdr *item = (void *)memory; NLMSG_OK(item, size);
             item = NLMSG_NEXT(item, size)) {
            const struct inet_diag_msg *found = NLMSG_DATA(item);
            if (item->nlmsg_type != SOCK_DIAG_BY_FAMILY)
                return;
            if (leads_out(found))
                ask(orders, SOCK_DESTROY, 0, family, found->id);
        }
    }
}

static bool any_in_use(const char *statistics, const char *label)
{
    char text[128];
    auto_close int fd = open(statistics, O_RDONLY | O_CLOEXEC);
    return kernel_number(kernel_read(fd, text, sizeof text), label) > 0;
}

void connections_abort(void)
{
    /* Listing them walks the kernel's whole table, which would slow every fork. */
    if (!any_in_use("/proc/net/sockstat", "TCP: inuse") &&
        !any_in_use("/proc/net/sockstat6", "TCP6: inuse"))
        return;
    auto_close int list = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    auto_close int orders = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    abort_family(list, orders, AF_INET);
    abort_family(list, orders, AF_INET6);
}
