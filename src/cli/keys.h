/* An installation's keys and certificates. */
#pragma once

#include "cli/address.h"
#include "cli/installation.h"

/* Makes those that are missing, and a new public authority if its names have changed. */
bool keys_ensure(const Installation *installation, const Config *config, const Address *address,
                 GError **error);
