/* The address of the public listener. */
#pragma once

#include <glib.h>
#include <netinet/in.h>
#include <stdbool.h>

typedef struct {
    char host[INET6_ADDRSTRLEN]; /* numeric */
    unsigned port;
    bool loopback, wildcard;
    struct sockaddr_storage socket;
} Address;

/* Takes HOST:PORT or [HOST]:PORT, and resolves a name. */
bool address_parse(Address *address, const char *text, GError **error);

/* HOST:PORT, with brackets where needed. */
char *address_format(const Address *address);

/* Returns the listener, or -1; a busy port is STATUS_EXISTS. Replaces port 0 with the real one. */
int address_listen(Address *address, GError **error);
