/* A guest call for straight-line code. */
#pragma once

#include "wire/guest.h"

#include <glib.h>

/* On a worker: the payloads of the op's TAG_ITEM messages, as an array of GBytes. Bounded. */
GPtrArray *guest_query(const char *sandbox, GuestOp op, GError **error);

bool guest_query_decode(const GPtrArray *items, unsigned index, const Schema *schema, void *item,
                        GError **error);
