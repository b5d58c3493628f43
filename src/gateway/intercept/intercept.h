/*
 * Connections of the guest that the gateway reads as HTTP: to judge each request, and over TLS to
 * add credentials and keep them out of the answers.
 */
#pragma once

#include "base/transport.h"
#include "wire/egress_rules.h"

/*
 * Takes `guest`, from which `sniffed` was already read, and closes it in the end. Copies the rest.
 * It dials by itself, and judges and audits each request, also when the policy changes. To end the
 * connection as a whole is up to the caller, by failing `guest`.
 */
void intercept_serve(Transport *guest, Bytes sniffed, const Destination *destination, bool tls);
