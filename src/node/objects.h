/*
 * The object store: whole objects under keys such as "a/b/c". It offers only what S3 does too.
 * Calls block, and may come from any thread. A missing object is STATUS_NOT_FOUND, a full store
 * STATUS_NO_SPACE, and any other fault of the store STATUS_UNAVAILABLE.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

bool objects_open(const char *location, GError **error);

typedef enum {
    OBJECT_DURABLE, /* when the call returns */
    OBJECT_BATCHED, /* a crash may undo the change as a whole, until objects_settle() */
} Durability;

/* Readers see the old object or the new one, never a part. */
bool objects_put(const char *key, Bytes contents, Durability durability, GError **error);
/* A durable put that leaves an existing object as it is. */
bool objects_put_if_absent(const char *key, Bytes contents, GError **error);
bool objects_remove(const char *key, Durability durability, GError **error);
/* Makes durable every change so far, by anyone, to the objects directly under `prefix`. */
bool objects_settle(const char *prefix, GError **error);

/* Appends the object. One of more than `limit` bytes is STATUS_TOO_LARGE. */
bool objects_get(const char *key, size_t limit, Buffer *contents, GError **error);
bool objects_size(const char *key, uint64_t *size, GError **error);

/*
 * The names that follow "`prefix`/" in keys, up to the next slash, in no order. What is put or
 * removed meanwhile may or may not be among them.
 */
typedef struct Listing Listing;

Listing *objects_list(const char *prefix);
/* Valid until the next call. NULL at the end, or after a failure. */
const char *listing_next(Listing *listing);
/* Whether nothing was left out because of a failure. */
bool listing_succeeded(const Listing *listing, GError **error);
void listing_free(Listing *listing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Listing, listing_free)

/* Drops what is no object: the unfinished puts of earlier processes, and empty folders. */
bool objects_tidy(const char *prefix, GError **error);
