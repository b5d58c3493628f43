/* The guest's kernel and initramfs, from Debian's kernel package. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

/* Writes the ELF kernel within a bzImage, which boots by PVH with nothing to decompress. */
bool kernel_unpack(const char *bzimage, const char *vmlinux, GError **error);

/*
 * Writes an uncompressed archive of /init, /dev/console and /modules/NN-name.ko: the drivers of
 * the guest's devices and all that they need, numbered in load order. They come from `runtime`.
 */
bool kernel_write_initramfs(const char *runtime, Bytes init, const char *path, GError **error);
