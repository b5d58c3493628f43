#include "cli/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>

#include "base/error.h"
#include "base/fd.h"

typedef struct addrinfo AddressInfo;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AddressInfo, freeaddrinfo)

/* Fills in the other members from `socket`. */
static void describe(Address *address)
{
    if (address->socket.ss_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)&address->socket;
        address->port = ntohs(v4->sin_port);
        address->loopback = ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
        address->wildcard = v4->sin_addr.s_addr == INADDR_ANY;
        inet_ntop(AF_INET, &v4->sin_addr, address->host, sizeof address->host);
    } else {
        const struct sockaddr_in6 *v6 = (const void *)&address->socket;
        address->port = ntohs(v6->sin6_port);
        address->loopback = IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr);
        address->wildcard = IN6_IS_ADDR_UNSPECIFIED(&v6->sin6_addr);
        inet_ntop(AF_INET6, &v6->sin6_addr, address->host, sizeof address->host);
    }
}

bool address_parse(Address *address, const char *text, GError **error)
{
    g_autoptr(GRegex) form = g_regex_new("^(?|\\[([^][]+)\\]|([^][:]+)):([0-9]+)\\z", 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    bool matched = g_regex_match(form, text, 0, &match);
    g_autofree char *host = matched ? g_match_info_fetch(match, 1) : NULL;
    g_autofree char *port = matched ? g_match_info_fetch(match, 2) : NULL;
    if (!matched || !g_ascii_string_to_unsigned(port, 10, 0, UINT16_MAX, NULL, NULL))
        return fail(error, STATUS_INVALID,
                    "the listen address must be HOST:PORT, such as 127.0.0.1:3000, not \"%s\"",
                    text);

    g_autoptr(AddressInfo) found = NULL;
    int result = getaddrinfo(host, port, &(AddressInfo){.ai_socktype = SOCK_STREAM}, &found);
    if (result != 0)
        return fail(error, STATUS_INVALID, "cannot resolve %s: %s", host, gai_strerror(result));
    *address = (Address){0};
    memcpy(&address->socket, found->ai_addr, found->ai_addrlen);
    describe(address);
    return true;
}

char *address_format(const Address *address)
{
    return g_strdup_printf(address->socket.ss_family == AF_INET ? "%s:%u" : "[%s]:%u",
                           address->host, address->port);
}

int address_listen(Address *address, GError **error)
{
    g_autofree char *text = address_format(address);
    struct sockaddr *name = (struct sockaddr *)&address->socket;
    socklen_t size = sizeof address->socket;
    auto_fd int fd = socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, name, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, name, &size) == 0) {
        describe(address);
        return g_steal_fd(&fd);
    }
    if (errno == EADDRINUSE)
        fail(error, STATUS_EXISTS,
             "cannot listen on %s: the port is already in use; choose another with --listen", text);
    else
        fail_errno(error, "cannot listen on %s", text);
    return -1;
}
