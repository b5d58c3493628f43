/* The requests of wire/manager.h. A service may be compromised, so nothing in one is trusted. */
#pragma once

#include "wire/manager.h"

/* Names the operator's files for MANAGER_CERTIFICATE; "" if there are none. */
void request_set_certificate(const char *chain, const char *private_key);

/* `asker` is USER_CONTROL or USER_NODE, and `size` that of the datagram. */
bool request_check(unsigned asker, const ManagerRequest *request, size_t size, const FdList *fds,
                   GError **error);

/* Answers one request from `socket`. Returns false if the connection is of no more use. */
bool request_serve(int socket, unsigned asker);
