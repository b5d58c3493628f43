/* How E2B's clients name a sandbox's port, and prove that they may use it. */
#pragma once

#include "http/http.h"
#include "wire/execution.h"

#define TRAFFIC_TOKEN_HEADER "e2b-traffic-access-token"

typedef enum {
    NAMED_NOWHERE,
    NAMED_BY_HOST,    /* <port>-<sandbox>.<domain>: to a browser, an origin of its own */
    NAMED_BY_HEADERS, /* on a host that the API shares */
} PortNaming;

typedef struct {
    PortNaming naming;
    char sandbox[NAME_SIZE]; /* any text */
    unsigned port;
} PortAddress;

/*
 * A sandbox's host wins over any header, so a page from a guest cannot steer its own origin
 * elsewhere. Fails on a host or headers that resemble an address but are none.
 */
bool e2b_address_read(const HttpHead *head, const char *domain, PortAddress *address,
                      GError **error);

/* Whether a request's header is an address or a credential of ours, which no guest may see. */
bool e2b_header_is_private(const HttpHeader *header);

/*
 * Whether a request to a port needs the access token. On the code interpreter's, all do but those
 * that the SDKs send without one, which run no code.
 */
bool e2b_port_needs_token(const HttpHead *head, unsigned port);

/* A sandbox's `maskRequestHost`, with its placeholder filled. */
char *e2b_mask_host(const char *mask, unsigned port);

/* Answers with the 502 by which clients know that nothing listens, and releases the exchange. */
void e2b_refuse_closed_port(HttpExchange *exchange, const PortAddress *address);
