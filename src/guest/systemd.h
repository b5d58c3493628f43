/*
 * systemd must be the first process, and its clients must share its process IDs. So where an image
 * has it, the daemon forks: the first process joins the frozen workload and becomes systemd, and
 * the child goes on as the daemon. Commands see an ordinary system, and snapshots freeze its
 * services.
 */
#pragma once

#include <stdbool.h>

bool systemd_is_installed(void);
/* For the boot, while there is one thread. Returns in the child. Dies on failure. */
void systemd_start(void);

/* For a job: if systemd has only just started, waits until `systemctl` can reach it. */
void systemd_await(void);
