/*
 * Connections of the guest that the gateway reads as HTTP: to judge each request, and over TLS to
 * add credentials and keep them out of the answers.
 */
#pragma once

#include "base/transport.h"

typedef struct {
    const char *name; /* from SNI or the first Host, in lower case; NULL if the guest gave none */
    const char *address; /* that the guest dialled */
    unsigned port;
    bool tls;
} Intercepted;

/*
 * Takes `guest`, from which `sniffed` was already read, and closes it in the end. Copies the rest.
 * From here on it dials, judges, follows changes of the policy, and audits each request by itself.
 */
void intercept_serve(Transport *guest, Bytes sniffed, const Intercepted *connection);
