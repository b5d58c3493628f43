/* Where two files of one volume differ, told from the blocks that they share, with no reading. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t offset, size;
} Range;

/*
 * The ranges of `file`, in order, that are not the very blocks that `base` has there, nor a hole in
 * both. They may still hold equal bytes. A `base` of -1 is all holes. Flushes both files first.
 */
GArray *extents_differing(int file, int base, GError **error);
/* The same, added up. */
bool extents_differing_size(int file, int base, uint64_t *size, GError **error);
