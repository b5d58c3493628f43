/* IP addresses of either version in one form, in which IPv4 is mapped into IPv6. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/socket.h>

typedef struct {
    uint8_t bytes[16];
} Ip;

typedef struct {
    Ip first;
    unsigned bits; /* of all 128 */
} IpRange;

typedef struct {
    char text[INET6_ADDRSTRLEN];
} IpText;

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} SocketAddress;

/* Only the usual forms: no octal, no brackets, no zone. */
bool ip_parse(const char *text, Ip *ip);
IpText ip_text(Ip ip);

bool ip_equal(Ip a, Ip b);
bool ip_is_v4(Ip ip);
bool ip_is_loopback(Ip ip);
Ip ip_of_v4(struct in_addr address);
struct in_addr ip_v4(Ip ip);

/* `address` is AF_INET or AF_INET6. `port` may be NULL. */
Ip ip_of_socket(const struct sockaddr *address, uint16_t *port);
/* Returns the size. */
socklen_t ip_to_socket(Ip ip, uint16_t port, SocketAddress *address);

/* A CIDR, or one address. */
bool ip_range_parse(const char *text, IpRange *range);
bool ip_range_contains(IpRange range, Ip ip);
