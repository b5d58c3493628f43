/* Removes the rows of deleted volumes and of files with no name, and lets their pieces expire. */
#pragma once

#include <glib.h>
#include <stdbool.h>

bool volumes_collect(int64_t now, GError **error);
/* The same, as of now. */
bool volumes_sweep(GError **error);
