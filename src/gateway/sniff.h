/* What a connection's first bytes say of it. Pure. */
#pragma once

#include "base/host.h"

/* The longest ClientHello or request head that is read. */
#define SNIFF_MAX_SIZE (64 * KIB)

typedef enum {
    SNIFFED_OTHER,
    SNIFFED_SSH,
    SNIFFED_TLS,
    SNIFFED_HTTP,
} SniffedKind;

typedef struct {
    SniffedKind kind;
    bool partial;         /* more bytes may change the result */
    bool unreadable;      /* it names its server in a way that others may read differently */
    bool by_address;      /* it names its server by an address */
    char name[HOST_SIZE]; /* from SNI or Host; may be empty */
} Sniffed;

Sniffed sniff(Bytes start);
