/* The place for sandboxes' disks and memory, which must be able to reflink. */
#pragma once

#include "cli/installation.h"

bool volume_can_reflink(const char *folder);

/* Makes VOLUME_FILE if VOLUME_DIR cannot reflink. Only the node manager mounts it. */
bool volume_ensure(const Installation *installation, GError **error);

/* Waits until the loop device, which outlives its last user by a moment, has let the file go. */
bool volume_await_release(const Installation *installation, GError **error);
