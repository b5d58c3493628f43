/* The runtime: QEMU and the guest's kernel from the cache, plus an installation's guest daemon. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Puts QEMU and the kernel into the cache, unless they are there. */
bool runtime_prepare(GError **error);

/*
 * After runtime_prepare(): makes a folder within `runtimes` whose initramfs holds the program
 * `daemon`, unless it exists. Returns its name, the runtime's ID.
 */
char *runtime_install(const char *runtimes, const char *daemon, const char *log, GError **error);

/* The name of the cache entry that runtime_prepare() fills. */
char *runtime_entry_name(void);
