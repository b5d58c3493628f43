/* An upstream proxy, as the operator or a sandbox's policy names it. */
#pragma once

#include "base/host.h"

typedef struct {
    bool socks; /* SOCKS5; or else HTTP, with CONNECT */
    char host[HOST_SIZE];
    uint16_t port;
    char user[256], password[256];
} Proxy;

/* http://, socks5:// or socks5h://, then [USER:PASSWORD@]HOST[:PORT]. No error shows the URL. */
bool proxy_parse(const char *url, Proxy *proxy, GError **error);
/* The value of Proxy-Authorization, or NULL if it has no user. */
char *proxy_authorization(const Proxy *proxy);

/*
 * Whether the setting no_proxy covers the name or the address. As in curl, it lists addresses,
 * CIDRs and names, and a name covers those below it.
 */
bool proxy_is_bypassed(const char *no_proxy, const char *name, Ip address);
