/* The guest's kernel and initramfs, from Debian's kernel package. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

/* Writes the ELF kernel within a bzImage, which boots by PVH with nothing to decompress. */
bool kernel_unpack(const char *bzimage, const char *vmlinux, GError **error);

/* Writes an uncompressed archive of /init, /dev/console, and the runtime's GUEST_MODULES. */
bool kernel_write_initramfs(const char *runtime, Bytes init, const char *path, GError **error);
