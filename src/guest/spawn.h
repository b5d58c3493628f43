/* Starts a process: its account, environment, standard streams and cgroup. */
#pragma once

#include "guest/defaults.h"

typedef struct {
    /* The kernel sets this before the process runs, so the loop can tell its exit from an orphan's.
     */
    _Atomic pid_t pid;
    /* The daemon's ends, non-blocking, or -1. With a terminal the first two are its master. */
    int input, output, error;
} Spawned;

/* Call before other descriptors are opened. Dies on failure. */
void spawn_init(void);

/* For a job. Returns once the program runs. If it fails, only a process to reap may be left. */
bool spawn(const GuestStart *request, const Defaults *defaults, Spawned *spawned, Failure *failure);

bool spawn_resize_terminal(int master, uint32_t columns, uint32_t rows, Failure *failure);
