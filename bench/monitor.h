/* The monitor of a stock QEMU, which saves a guest in the ordinary way. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Monitor Monitor;

/* Takes `fd`, a connected socket. */
Monitor *monitor_new(int fd);
void monitor_free(Monitor *monitor);

/* Readies QEMU to migrate to `file`, which is open for writing only, as fast as it can. */
bool monitor_prepare(Monitor *monitor, int file, GError **error);
/* After monitor_prepare(): stops the guest, migrates it, and lets it continue. */
bool monitor_freeze(Monitor *monitor, GError **error);
