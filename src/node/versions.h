/*
 * The node's copies of the templates that tenants have built. Object storage has each for as long
 * as anything needs it, so a copy may go at any time, and is fetched again. On a worker.
 */
#pragma once

#include "node/snapshot.h"

/* Fetches it if it must, once however many ask, and notes that it is in use. */
Snapshot *versions_open(const char *tenant, const char *id, GError **error);

/* Makes a version of the builder, whose execution ends, and returns once that is durably stored. */
bool versions_publish(const Execution *builder, const char *tenant, const char *id, GError **error);

/* From the node and from object storage. One that is gone already is no error. */
bool versions_remove(const char *tenant, const char *id, GError **error);

/* Removes the copies that no sandbox on the node has used for this long. */
void versions_evict(int64_t unused_us);
