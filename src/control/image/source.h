/* Bytes that are too many to hold, for code on a worker. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

typedef struct {
    /*
     * Lends some of the bytes from `offset` on, until the next call. None means the end. A call
     * nearly always goes on where the last one ended.
     */
    bool (*read)(void *data, uint64_t offset, Bytes *bytes, GError **error);
    void *data;
} Source;
