/*
 * The kernel's modules, whatever the image has. They stay in the initramfs, in pages that all
 * sandboxes of a template share, and that cost the host nothing until one is loaded.
 */
#pragma once

#include <stdbool.h>

/* These three are for the boot, in this order, and die on failure. */

/* Loads the drivers of the guest's devices, and returns a mount of all the modules. */
int modules_start(void);
/* Attaches that mount on the root disk, where the image's own modprobe finds it too. */
void modules_offer(int mount);
/* Has the kernel run this program when it needs a module. */
void modules_serve(void);

/* By name or alias, with all that it depends on. */
bool modules_load(const char *name);
