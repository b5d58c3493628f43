/*
 * Overwrites secrets with asterisks: as they are or within base64, and either of those with the
 * escapes of URLs, JSON or HTML. Sizes stay, so lengths, offsets and frames remain true.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

/* Shorter ones would turn up by chance, and masking them would damage what was no echo. */
#define MASK_SHORTEST_SECRET 6

typedef struct Mask Mask;

Mask *mask_new(void);
void mask_free(Mask *mask);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mask, mask_free)

void mask_add(Mask *mask, const char *secret);
/* No secret takes more bytes than this in any form. It is 0 if there is nothing to mask. */
size_t mask_reach(const Mask *mask);

/* Returns a masked copy. */
char *mask_text(const Mask *mask, const char *text);

/* A zeroed one is ready, and so is one that has had its last piece. */
typedef struct {
    Buffer held;   /* may be the start of a secret */
    size_t hidden; /* so many of those bytes are the end of another */
} MaskStream;

/* Appends to `output` all that is decided: after the `last` piece, everything. */
void mask_stream(const Mask *mask, MaskStream *stream, Bytes piece, bool last, Buffer *output);
void mask_stream_clear(MaskStream *stream);
