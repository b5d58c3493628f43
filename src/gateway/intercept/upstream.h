/*
 * The connections to a server on behalf of one of the guest's. They speak what the guest speaks,
 * and there is only one, unless an HTTP/2 guest meets an HTTP/1.1 server.
 */
#pragma once

#include "http/client.h"
#include "wire/egress_rules.h"

typedef struct Upstream Upstream;
typedef struct UpstreamLine UpstreamLine;

/* With `tls`, the server must prove `name`. Borrows that and `destination`. */
Upstream *upstream_new(const Destination *destination, const char *name, bool tls, bool http2);
/* Every lease must have been ended. */
void upstream_free(Upstream *upstream);
/* Later requests get new connections. */
void upstream_retire(Upstream *upstream);

/* One request's use of a connection. Set the first two, and zero the rest. */
typedef struct {
    void (*granted)(const GError *error, void *data); /* runs from the loop */
    void *data;

    HttpClient *client; /* once granted: open and verified */
    Ip address;         /* of the server, which may be another of its name's */
    bool reused;

    UpstreamLine *line;
    GList link;
} Lease;

void upstream_lease(Upstream *upstream, Lease *lease);
/* Also calls off the wait for one, and does nothing if there is neither. */
void upstream_end_lease(Upstream *upstream, Lease *lease);
