/* An image of memory or of a disk, as the chunks in which it differs from a base. */
#pragma once

#include "node/chunk.h"

typedef struct {
    uint64_t size;
    uint64_t base_size; /* 0 if it has no base */
    GArray *chunks;     /* of Chunk; NULL for no image */
} Delta;

/* `base` may be -1, and is not used unless it helps. Neither file may change meanwhile. */
bool delta_store(const Keyring *keyring, Pins *pins, int file, int base, Delta *delta,
                 GError **error);

/* Fills the empty `file`, which then shares the unchanged blocks of `base`. */
bool delta_fetch(const Keyring *keyring, const Delta *delta, int base, int file, GError **error);
