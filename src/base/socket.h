/*
 * Stream sockets on the event loop. Beside the loop's own, these need only the system calls
 * recvfrom, sendto, accept4, shutdown, setsockopt and close, so they run under a tight filter.
 */
#pragma once

#include "base/transport.h"

/* Takes `fd`, which is connected or connecting. */
Transport *socket_transport_new(int fd);

typedef struct Listener Listener;

/* Takes `fd`, which is listening. `accepted` takes each connection, and may free the listener. */
Listener *listener_new(int fd, void (*accepted)(int fd, void *data), void *data);
void listener_free(Listener *listener);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Listener, listener_free)
