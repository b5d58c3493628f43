/*
 * Keeps the collector from the objects that this process is using, with no lock held for longer
 * than one removal. Pin an object before looking whether it exists: it then either stays, or is
 * already gone. A pin that is dropped during a collection counts until that ends, since the
 * collector may have missed the manifest that took its place.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* A set of pins, dropped together. Several threads may add to it. */
typedef struct Pins Pins;

Pins *pins_new(void);
void pins_add(Pins *pins, const char *key);
void pins_free(Pins *pins);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pins, pins_free)

/* For one collector at a time. `released` is called once an object that was spared is unpinned. */
void pins_begin_collection(void (*released)(void));
bool pins_remove_unless_pinned(const char *key, GError **error);
void pins_end_collection(void);
