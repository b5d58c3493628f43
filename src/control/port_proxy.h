/* Passes HTTP, WebSockets and event streams between a client and a guest's port. */
#pragma once

#include "control/e2b/address.h"

/* Takes the exchange. */
void port_proxy_serve(HttpExchange *exchange, const PortAddress *address);
