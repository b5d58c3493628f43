/*
 * What the control plane must know to let a request through to a sandbox, cached so that the
 * database is not on a request's path. Belongs to the loop.
 */
#pragma once

#include <glib.h>

#include "control/store.h"

#define MAX_HTTPS_PORTS 32

typedef struct {
    bool public_traffic; /* else a port needs the traffic token */
    char host_mask[256]; /* unless empty, the Host that the guest sees; may hold ${PORT} */
    uint16_t https_ports[MAX_HTTPS_PORTS]; /* those that speak TLS; 0 ends the list */
} Ingress;

/* Never changes; a newer one takes its place in the cache. */
typedef struct {
    Execution execution;
    Ingress ingress;
} Route;

Route *route_ref(Route *route);
void route_unref(Route *route);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Route, route_unref)

/* Lends the route, or gives an error: STATUS_NO_SANDBOX if it cannot take requests. */
typedef void (*RouteCallback)(Route *route, const GError *error, void *data);

/*
 * `sandbox` is any text. `done` runs exactly once, and at once if the route is cached. A sandbox
 * that wakes on request keeps its last route while it sleeps, and is woken by the repair of that.
 * So a request is authorised before it wakes anything.
 */
void route_resolve(const char *sandbox, RouteCallback done, void *data);

/*
 * The same, after a node has rejected `stale`. The cached route is replaced only if it is still
 * that one, and the new one expires when it would have.
 */
void route_repair(Route *stale, RouteCallback done, void *data);

/* From any thread: caches the route of a sandbox that runs, and drops that of any other. */
void route_update(const Sandbox *sandbox);

/* A signed capability, valid until the next call. */
Bytes route_capability(Route *route, Access access);

PortProtocol route_port_protocol(const Route *route, unsigned port);

/* From a worker: the IDs of the sandboxes that run, newest first, as an array of strings. */
GPtrArray *route_list_running(GError **error);
