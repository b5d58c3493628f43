/* The btrfs volume of an installation whose own folder cannot reflink. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

/* Mounts VOLUME_FILE on VOLUME_DIR for `owner`, if that file exists. */
bool volume_mount(uid_t owner, GError **error);

/* If nothing else holds the volume, it is written out and its loop device gone on return. */
void volume_unmount(void);
