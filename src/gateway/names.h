/*
 * Names and their addresses, as the gateway itself has looked them up. A guest says only an address
 * in many protocols, and this tells which name it meant.
 *
 * Some names have no address that a guest could use: only a proxy can resolve them, or they lead to
 * IPv6 or loopback. Such a name has a stand-in, a reserved address that follows from the name alone
 * and so is the same after a fork or a move.
 */
#pragma once

#include "wire/egress_rules.h"

#define MAX_ADDRESSES 16

typedef struct {
    Ip items[MAX_ADDRESSES];
    size_t count;
    uint32_t ttl;
} Addresses;

typedef enum {
    LOOKUP_FOUND,
    LOOKUP_NO_ADDRESS,
    LOOKUP_NO_NAME,
    LOOKUP_FAILED,
} LookupResult;

typedef enum {
    LOOKUP_CACHED = 1,       /* a recent answer will do */
    LOOKUP_OF_OPERATORS = 2, /* the operator's proxy, which no proxy can resolve */
    LOOKUP_OF_OWN = 4,       /* the sandbox's proxy, which cannot resolve its own name */
} LookupFlags;

typedef struct Lookup Lookup;
/* Runs once, from the loop, after which the lookup is gone. */
typedef void (*LookedUp)(LookupResult result, const Addresses *addresses, void *data);

/* Asks no policy. `host` may be an address too. IPv6 is looked up only where there is no IPv4. */
Lookup *names_look_up(const char *host, LookupFlags flags, LookedUp looked_up, void *data);
void lookup_cancel(Lookup *lookup);

/* The addresses from recent answers, newest first. */
Addresses names_current(const char *name);
/* Whether the destination's name has had its address. */
bool names_vouch(const Destination *destination);
/* Fills in the latest name of its address, if any. One that the policy allows goes first. */
void names_recall(Destination *destination, EgressProtocol protocol);

/* Also remembers it. */
Ip names_stand_in(const char *name);
bool names_is_stand_in(Ip address);
