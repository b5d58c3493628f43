/* Slots are claimed host-wide by links in the cache, each from a number to a folder. */
#pragma once

#include "cli/installation.h"

/* Confirms a recorded installation's slot. A new one gets a slot, and its first record. */
bool slot_claim(Installation *installation, GError **error);

/* Whether the link says that the slot is another installation's, as it does for a copy. */
bool slot_is_foreign(const Installation *installation);

bool slot_release(const Installation *installation, GError **error);
