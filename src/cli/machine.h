/* Starts and stops an installation on this machine. Call loop_init() first. */
#pragma once

#include "cli/installation.h"

/*
 * Makes the installation if need be, and returns once sandboxes can be created. `listen` may be
 * NULL for the configured address. A failure, SIGINT or SIGTERM stops what this call started.
 */
Installation *machine_start(const char *dir, const char *listen, GError **error);

/* Saves the sandboxes and stops, or with `purge` removes everything. Safe to repeat. */
bool machine_stop(const char *dir, bool purge, GError **error);
