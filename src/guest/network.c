/*
 * As in a container, the three files in /etc are mounts of files in memory. So a new host name
 * costs no disk I/O, and works on a full disk.
 */
#include "guest/network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/journal.h"
#include "guest/kernel.h"
#include "guest/resource.h"
#include "wire/guest.h"

#define CARD "eth0"
#define OWN_NAME_ADDRESS "127.0.1.1"
#define DEFAULT_HOSTS "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
#define READ_SIZE (16 * KIB)

static int hosts_fd, hostname_fd;

static struct sockaddr address_of(in_addr_t address)
{
    union {
        struct sockaddr_in internet;
        struct sockaddr any;
    } result = {.internet = {.sin_family = AF_INET, .sin_addr.s_addr = address}};
    return result.any;
}

static void configure(int fd, unsigned long command, void *argument, const char *what)
{
    if (ioctl(fd, command, argument) < 0)
        die("cannot set up %s", what);
}

static void bring_up_links(void)
{
    auto_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr gateway = address_of(inet_addr(GATEWAY_ADDRESS));
    struct sockaddr mask = address_of(htonl(~0U << (32 - GUEST_PREFIX_LENGTH)));

    configure(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}, "lo");

    struct ifreq card = {.ifr_name = CARD, .ifr_addr = address_of(inet_addr(GUEST_ADDRESS))};
    configure(fd, SIOCSIFADDR, &card, "the address of " CARD);
    card.ifr_netmask = mask;
    configure(fd, SIOCSIFNETMASK, &card, "the netmask of " CARD);
    kernel_set(AT_FDCWD, "/proc/sys/net/ipv6/conf/" CARD "/disable_ipv6", "1");
    card.ifr_flags = IFF_UP | IFF_MULTICAST;
    configure(fd, SIOCSIFFLAGS, &card, CARD);

    struct rtentry route = {.rt_dst = address_of(INADDR_ANY),
                            .rt_genmask = address_of(INADDR_ANY),
                            .rt_gateway = gateway,
                            .rt_flags = RTF_UP | RTF_GATEWAY};
    configure(fd, SIOCADDRT, &route, "the default route");

    struct arpreq neighbour = {.arp_pa = gateway,
                               .arp_ha.sa_family = ARPHRD_ETHER,
                               .arp_flags = ATF_PERM | ATF_COM,
                               .arp_dev = CARD};
    memcpy(neighbour.arp_ha.sa_data, ether_aton(GATEWAY_MAC), ETH_ALEN);
    configure(fd, SIOCSARP, &neighbour, "the gateway's hardware address");
}

/* Reading this also makes the kernel act on the carrier now, and not up to a second later. */
static int check_carrier(void)
{
    char text[8];
    auto_close int fd = kernel_open(AT_FDCWD, "/sys/class/net/" CARD "/carrier", O_RDONLY);
    if (kernel_read(fd, text, sizeof text)[0] == '1')
        return 0;
    errno = ENXIO;
    return -1;
}

static void read_whole(int fd, Buffer *content)
{
    ssize_t size;
    do {
        size =
            pread(fd, buffer_reserve(content, READ_SIZE), READ_SIZE, (off_t)buffer_size(content));
        buffer_commit(content, size > 0 ? (size_t)size : 0);
    } while (size == (ssize_t)READ_SIZE);
}

static bool replace_content(int fd, Bytes content)
{
    return pwrite(fd, content.data, content.size, 0) == (ssize_t)content.size &&
           ftruncate(fd, (off_t)content.size) == 0;
}

/* Returns the file that now shows at `path`. */
static int cover(const char *path, Bytes content)
{
    char source[] = "/run/cover-XXXXXX";
    int fd = mkostemp(source, O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0644) < 0 || !replace_content(fd, content))
        die("cannot prepare %s", path);

    struct stat status;
    if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode)) {
        unlink(path);
        mknod(path, S_IFREG | 0644, 0);
    }
    /* A full or odd disk should still boot, so that it can be mended. */
    if (mount(source, path, NULL, MS_BIND, NULL) < 0)
        fprintf(stderr, "space-guest: cannot provide %s: %s\n", path, strerror(errno));
    unlink(source);
    return fd;
}

void network_init(void)
{
    bring_up_links();
    kernel_wait(check_carrier, "find a carrier on " CARD);

    auto_buffer Buffer hosts = {0};
    auto_close int fd = open("/etc/hosts", O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    read_whole(fd, &hosts);
    if (!memmem(buffer_bytes(&hosts).data, buffer_size(&hosts), "localhost", strlen("localhost")))
        buffer_append(&hosts, bytes_of_text("\n" DEFAULT_HOSTS));

    mkdir("/etc", 0755);
    hosts_fd = cover("/etc/hosts", buffer_bytes(&hosts));
    hostname_fd = cover("/etc/hostname", NO_BYTES);
    close(cover("/etc/resolv.conf", bytes_of_text("nameserver " GATEWAY_ADDRESS "\n")));
}

/* Our line comes first, in place of the one from last time. The user's lines stay. */
static bool update_hosts(Bytes name_line)
{
    Bytes prefix = bytes_of_text(OWN_NAME_ADDRESS "\t");
    auto_buffer Buffer old = {0};
    read_whole(hosts_fd, &old);
    Bytes rest = buffer_bytes(&old);
    const uint8_t *newline = memchr(rest.data, '\n', rest.size);
    if (newline && rest.size > prefix.size && memcmp(rest.data, prefix.data, prefix.size) == 0)
        buffer_consume(&old, (size_t)(newline + 1 - rest.data));

    auto_buffer Buffer new = {0};
    buffer_append(&new, prefix);
    buffer_append(&new, name_line);
    buffer_append(&new, buffer_bytes(&old));
    return replace_content(hosts_fd, buffer_bytes(&new));
}

bool network_set_hostname(const char *name, Failure *failure)
{
    char line[HOST_NAME_MAX + 1];
    size_t length = strlen(name);
    if (length > HOST_NAME_MAX || strpbrk(name, " \t\n#"))
        return failure_set(failure, STATUS_INVALID, "'%s' cannot be a host name", name);
    if (length == 0)
        return true;

    *stpcpy(line, name) = '\n';
    if (sethostname(name, length) < 0)
        return failure_from_errno(failure, "cannot set the host name");
    /* A workload that has filled /run must still be able to wake. */
    Bytes name_line = BYTES(line, length + 1);
    if (!replace_content(hostname_fd, name_line) || !update_hosts(name_line))
        journal_add(GUEST_LOG_WARNING, "Host name not written to /etc", "reason", strerror(errno),
                    NULL);
    return true;
}
