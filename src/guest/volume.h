/* The volumes that are mounted in this guest: FUSE file systems that the daemon serves itself. */
#pragma once

#include "guest/call.h"

void volumes_mount(Call *call);
void volumes_serve(Call *call);
