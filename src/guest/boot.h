/* From the initramfs to a working system on the root disk, whatever that disk holds. */
#pragma once

/* Dies on failure. Returns the channel's port. */
int boot_system(void);
