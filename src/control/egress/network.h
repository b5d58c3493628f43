/*
 * A sandbox's network policy, as a JSON document: NetworkPolicy of docs/openapi.json, with its
 * secrets sealed. Sandbox.network is its text, which is empty for the default. On a worker.
 */
#pragma once

#include <jansson.h>

#include "control/uplink.h"

/*
 * Checks a user's policy whole, and returns the document. `earlier`, which may be NULL, is the one
 * that it replaces.
 */
json_t *network_read(const char *tenant, json_t *settings, const json_t *earlier, GError **error);
json_t *network_of(const Sandbox *sandbox, GError **error);
/* For Sandbox.network. */
char *network_text(const json_t *document, GError **error);

/* With every default, and no secret. */
json_t *network_describe(const json_t *document);

/* Appends the EgressPolicy for the sandbox's gateway, which may hold a password. */
bool network_compile(const Sandbox *sandbox, Buffer *policy, GError **error);
/* For UPLINK_POLICY. */
UplinkHandler network_send;
