/* The base template's root file system, built in the cache from the recipe in templates/base. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Builds what is missing, and returns the ID of an image of this size. */
char *image_prepare(unsigned disk_mib, GError **error);

/* The sparse ext4 file. Never write to it. */
char *image_path(const char *id);

/* The same files, unpacked, after image_prepare(). Never write to them. */
char *image_tree_path(void);

/* The name of the cache entry that holds the base template's system. */
char *image_system_name(void);

/* Makes an installation's BLANK_DISK_FILE, unless it has it. */
bool image_ensure_blank(const char *folder, const char *log, GError **error);
