/* The node's end of the node protocol. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* On the loop. */
bool server_start(GError **error);
