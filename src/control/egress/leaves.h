/* The interception authority, which vouches to a guest for hosts whose requests its gateway reads.
 */
#pragma once

#include "control/uplink.h"

bool leaves_start(const char *identity_file, GError **error);
/* For UPLINK_CERTIFICATE. */
UplinkHandler leaves_issue;
