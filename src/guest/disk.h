/* The root file system's size. */
#pragma once

/* Makes it fill its disk, which the host may have made larger since the last boot. */
void disk_grow(const char *device);
