/* The system call filter of the bridge and the gateway, which parse what a guest sends. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/*
 * From here on the process can only work with the descriptors that it holds, and with connections
 * that it accepts on them. Calls that name a file fail with EACCES, and any other call kills the
 * process with SIGSYS. Call it with one thread, once the loop and the libraries are set up.
 *
 * A program that links this has no io_uring from its very start, since no filter sees into a ring.
 */
bool confine_to_descriptors(GError **error);

/* The same, but it can also make TCP and UDP connections. It cannot listen for any. */
bool confine_to_network(GError **error);
