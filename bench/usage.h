/* What processes cost the host. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* A set of process IDs. */
typedef GHashTable Processes;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Processes, g_hash_table_unref)

/* The VMMs, bridges and gateways of an installation, but for those in `except`, which may be NULL.
 */
Processes *usage_find_jailed(unsigned slot, Processes *except);

/* Each adds one process's share to `*total`. */
typedef bool UsageMeter(GPid pid, double *total, GError **error);
UsageMeter usage_add_pss_mib, usage_add_cpu_ms;

bool usage_sum(Processes *processes, UsageMeter *meter, double *total, GError **error);
