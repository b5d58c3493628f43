/* The node manager's process, seen from outside. It is always held by a pidfd. */
#pragma once

#include "cli/installation.h"

/* Sets *pidfd to the running manager, or to -1 if there is none. */
bool manager_find(const Installation *installation, int *pidfd, GError **error);

/* Starts it in a session of its own, and returns it, or -1. */
int manager_start(const Installation *installation, int listener, GError **error);

/*
 * Returns once no process, cgroup or loop device of the installation is left, even if the manager
 * was killed earlier. With `save`, a failure to save the sandboxes is an error.
 */
bool manager_stop(const Installation *installation, bool save, GError **error);

/* Undoes manager_start(), keeping what can be saved. */
void manager_abandon(const Installation *installation, int pidfd);

/* Where the log ends now, for manager_fail(). */
goffset manager_log_size(const Installation *installation);

/* Sets an error that ends with what the log has gained since `offset`, and returns false. */
bool manager_fail(const Installation *installation, goffset offset, const char *what,
                  GError **error);
