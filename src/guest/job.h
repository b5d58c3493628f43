/*
 * Work that may block, such as anything that touches a path.
 *
 * Nearly all such work is over in microseconds, and under emulation a hand-over to a worker and
 * back costs more than that. So the thread that runs the loop does the work itself, after setting
 * a timer. If the timer goes off first, a spare thread takes the loop over, and the late thread
 * becomes a spare when it is done.
 */
#pragma once

#include "guest/loop.h"

/* No more jobs than this, apart from vital ones, are ever between the start of `work` and `done`.
 */
#define JOB_MAX_RUNNING 64

/* A higher one goes first. */
typedef enum {
    JOB_ORDINARY,
    JOB_URGENT, /* finds a thread even if a dead mount holds all the others */
    JOB_VITAL,  /* finds one even if urgent jobs hold the rest, as starts do during a freeze */
    JOB_RANK_COUNT,
} JobRank;

typedef struct {
    Action work; /* may run beside the loop and other jobs, so it touches only its own data */
    Action done; /* on the loop */
    void *data;
    JobRank rank;
    Link link;
} Job;

void job_start(Job *job);
/* Closing can block too. Does nothing for -1. */
void job_close_descriptor(int fd);

/* Runs the loop and the jobs for ever. `flush` is called before anything that may take long. */
_Noreturn void jobs_serve(void (*flush)(void));
