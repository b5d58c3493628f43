/* Whom guests are told to trust: the interception authority, and the operator's own. */
#pragma once

#include <glib.h>

#include "wire/message.h"

/* Once, before any other thread runs. */
bool authorities_load(GError **error);
/* For GuestActivate. */
TextList authorities_for_guests(void);
