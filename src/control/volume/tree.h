/* The changes to names and attributes. Each does the op of wire/volume.h that it is named after. */
#pragma once

#include "control/volume/change.h"

ChangeStep tree_make, tree_link, tree_remove, tree_rename, tree_set, tree_hold, tree_release;

/* Refuses what cannot be the name of an entry. */
bool tree_check_name(const char *name, GError **error);
