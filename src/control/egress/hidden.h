/* A secret within a network policy. It is stored as {"sealed": BASE64}, and shown as HIDDEN. */
#pragma once

#include <glib.h>
#include <jansson.h>

#define HIDDEN "[hidden]"

/*
 * A `text` of HIDDEN keeps `earlier`, which may be NULL. So a policy that was read can be changed
 * and written back.
 */
json_t *hidden_seal(const char *tenant, const char *text, json_t *earlier, GError **error);
/* Also takes a plain string. The result is for auto_secret. */
char *hidden_open(const char *tenant, const json_t *value, GError **error);
/* Replaces the members of `object` that are sealed with HIDDEN. */
void hidden_redact(json_t *object);
