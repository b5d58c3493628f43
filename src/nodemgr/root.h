/*
 * The file systems that children see. Each is built once, as a mount namespace that holds nothing
 * else. A child copies its few mounts, and so never has to unmount the host's, which would cost an
 * RCU grace period on every launch.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Moves this process to a mount namespace of its own, so that the host never sees its mounts. */
bool root_leave_host(GError **error);

/* Each returns a borrowed descriptor of a mount namespace, or -1. */
int root_for_services(GError **error);
int root_for_helpers(GError **error); /* the bridge and the gateway */
int root_for_runtime(const char *runtime, GError **error);

/* Lets go of them all, and of the mounts that they hold. */
void root_release_all(void);
