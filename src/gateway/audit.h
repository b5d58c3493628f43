/* The gateway's part of the audit log. Entries wait a moment, and go up in batches. */
#pragma once

#include "base/loop.h"
#include "wire/egress_rules.h"

/* `method` and `target` are NULL unless it is a request. A query is left out. */
void audit_record(const Destination *destination, EgressProtocol protocol, bool allowed,
                  const char *rule, const char *method, const char *target);

/* Sends what waits, and runs `done`, maybe at once, when that has arrived or has failed to. */
void audit_flush(Callback done, void *data);
