/* A TLS server that headers and credentials are meant for: NAME or *.NAME, with :PORT unless 443.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "wire/egress.h"

/* The one spelling of what a user wrote. The rest takes only that. */
char *service_normalise(const char *text, GError **error);

/* 0 if it is not the target. Else an exact name is highest, and then the longest wildcard. */
unsigned service_closeness(const char *service, const EgressTarget *target);

/* Adds it to a list for EgressPolicy.intercepted. */
void service_intercept(const char *service, Buffer *intercepted);

/* Whether the gateway may set a header of this name. */
bool service_check_header(const char *name, GError **error);
/* No control character, which could end the header and start another. */
bool service_fits_header(const char *value);
