/* Puts credentials into a request. `injections` is a list of Injection. */
#pragma once

#include "http/draft.h"

/* The largest body in which a field is replaced. */
#define INJECT_MAX_BODY_SIZE MIB

/* Sets headers and parameters, in place of any that the guest gave. Borrows from `injections`. */
void inject_head(Bytes injections, HttpDraft *request);

bool inject_wants_body(Bytes injections);
/* Replaces placeholders in their fields, and leaves every other byte as it is. */
bool inject_body(Bytes injections, const HttpHead *request, Buffer *body, GError **error);
