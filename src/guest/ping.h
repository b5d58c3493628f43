/* Bare traffic, for measuring the channel. */
#pragma once

#include "guest/call.h"

void ping_start(Call *call);
