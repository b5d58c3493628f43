/* Files by name, relative to a folder's descriptor or AT_FDCWD. Errors name the file. */
#pragma once

#include <fcntl.h>

#include "base/fd.h"

/* Close-on-exec. What it creates has mode 0600. */
int file_open(int folder, const char *path, int flags, GError **error);

/* One write to an existing file, as the kernel's settings want. */
bool file_set(int folder, const char *path, const char *value, GError **error);

/* Up to `capacity` - 1 bytes from one read, and a NUL. */
bool file_get(int folder, const char *path, char *text, size_t capacity, GError **error);
