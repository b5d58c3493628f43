/* Decides what goes into a request that a gateway has intercepted. */
#pragma once

#include "control/uplink.h"

/* For UPLINK_CREDENTIALS. Its errors are shown to the guest. */
UplinkHandler inject_answer;
