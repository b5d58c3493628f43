/* HTTP connections to guests' ports, of which a few are kept for the next request. */
#pragma once

#include "control/route.h"
#include "http/client.h"

bool port_pool_start(GError **error);

/* A new connection, over TLS if the route says that the port speaks it. */
HttpClient *port_pool_dial(Route *route, unsigned port);
/* A kept connection to the same execution and port, or NULL. The guest may be closing it. */
HttpClient *port_pool_take(const Route *route, unsigned port);
/* Takes `client`, and frees it unless it can carry another request. */
void port_pool_give(Route *route, unsigned port, HttpClient *client);
