/* A TCP connection to a guest's port, as a Transport. */
#pragma once

#include "base/transport.h"
#include "control/route.h"

/* Writes wait for the connection. Only if nothing listens does it end with STATUS_UNAVAILABLE. */
Transport *port_transport_dial(Route *route, unsigned port_number);
