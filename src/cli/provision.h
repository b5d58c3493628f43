/* Brings a locked installation's folder up to date, whatever state it was left in. */
#pragma once

#include "cli/address.h"
#include "cli/installation.h"

/* Whether the services' programs lie beside this one. */
bool provision_check_programs(GError **error);

/* Fills the cache and the folder, and records what the node manager is to be started with. */
bool provision(Installation *installation, const Config *config, const Address *address,
               const char *accelerator, GError **error);
