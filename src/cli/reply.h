/* The JSON replies of Space's APIs. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>

#include "base/buffer.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* A success gives its JSON, which is null if the body is empty. A failure gives its message. */
json_t *reply_parse(unsigned http_status, Bytes body, GError **error);

/* Whether the request is wrong or its subject is gone, as against a failure of the service. */
bool reply_is_refusal(const GError *error);

/* The text under `key`, or "". */
const char *reply_text(const json_t *object, const char *key);
