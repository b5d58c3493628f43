/* Asks a proxy for a tunnel, by HTTP's CONNECT or by SOCKS5. It does no I/O. */
#pragma once

#include "base/proxy.h"

typedef struct Handshake Handshake;

struct Handshake {
    Proxy proxy;
    char host[HOST_SIZE]; /* a name or an address */
    uint16_t port;

    /* Send `output`, read exactly `wanted` bytes more into `input`, and step. 0 is the end. */
    Buffer output, input;
    size_t wanted;
    bool (*step)(Handshake *handshake, GError **error);
};

/* The first three members are set, and the others are zero. */
void handshake_begin(Handshake *handshake);
void handshake_clear(Handshake *handshake);
