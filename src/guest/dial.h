/* A stream joined to a TCP connection to one of the guest's own ports. */
#pragma once

#include "guest/call.h"

void dial_start(Call *call);
