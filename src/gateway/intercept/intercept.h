/*
 * Connections of the guest that the gateway reads as HTTP: to judge each request, and over TLS to
 * add credentials and keep them out of the answers.
 */
#pragma once

#include "base/transport.h"
#include "wire/egress_rules.h"

typedef enum {
    INTERCEPT_CLEARTEXT,
    INTERCEPT_TLS,
    /* The guest gave no name. Rules still go by one that it looked up, but credentials do not. */
    INTERCEPT_TLS_TO_ADDRESS,
} InterceptKind;

/*
 * Takes `guest`, from which nothing has been read, and closes it in the end. Copies `destination`.
 * It dials by itself, and judges and audits each request, also when the policy changes. To end the
 * connection as a whole is up to the caller, by failing `guest`.
 */
void intercept_serve(Transport *guest, const Destination *destination, InterceptKind kind);
