/* The API of E2B's in-sandbox daemon, "envd", served here by translation into guest calls. */
#pragma once

#include "http/http.h"

#define ENVD_PORT 49983
/* Opens every feature gate of E2B's clients. */
#define ENVD_VERSION "0.6.4"

/*
 * Takes the exchange. `sandbox` is any text that the request gave as its ID, or NULL if it gave
 * none, as with a signed URL.
 */
void envd_serve(HttpExchange *exchange, const char *sandbox);

/* Whether a request that names no sandbox is still meant for envd_serve(). */
bool envd_claims(const HttpHead *head);
