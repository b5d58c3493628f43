/* Joins two transports, with back pressure and half-closes. A failure of one resets the other. */
#pragma once

#include "base/transport.h"

/* Takes both. */
void relay_start(Transport *guest, Transport *server);
