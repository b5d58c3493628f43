/* Asks the operator's name servers, which libcurl cannot be told to do. For workers. */
#pragma once

#include <glib.h>

#include "base/ip.h"

/* An array of Ip that is not empty. `servers` is the setting name_servers. */
GArray *lookup_addresses(const char *servers, const char *name, GError **error);
