/* The compression of stored objects. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <zstd.h>

#include "base/buffer.h"

#define PACKED_MAX_SIZE(size) ZSTD_COMPRESSBOUND(size)

/* Both append. Unpacking fails for damage, and for more than `limit` bytes. */
bool packing_pack(Bytes contents, Buffer *packed, GError **error);
bool packing_unpack(Bytes packed, size_t limit, Buffer *contents);
