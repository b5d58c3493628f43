/*
 * The "headers" of a network policy, which are E2B's transforms: for each service, the headers that
 * the gateway sets. A value may name credentials. One that does not may be a secret itself, and is
 * hidden.
 */
#pragma once

#include <jansson.h>

#include "control/egress/service.h"

/* Checks what a user gave, and returns it as it is stored. `earlier` is for hidden_seal(). */
json_t *headers_read(const char *tenant, json_t *given, const json_t *earlier, GError **error);

/* Those of the closest service, borrowed, or NULL. */
json_t *headers_for(json_t *headers, const EgressTarget *target);

/* Returns the value of the credential, which stays the callee's, or NULL. */
typedef const char *HeadersLookup(const char *name, void *data, GError **error);
/* The text to send for a stored value. The result is for auto_secret. */
char *headers_expand(const char *tenant, const json_t *value, HeadersLookup *lookup, void *data,
                     GError **error);
