/*
 * One function for each key. It starts on a node at rest, with the baselines that its entry in
 * command.c names. It may leave sandboxes, and the pool resized.
 */
#pragma once

#include "bench/baseline.h"
#include "bench/usage.h"

typedef struct {
    Site *site;
    Client *client; /* the site's */
    Report *report;
    Figure baselines[BASELINE_COUNT];
} Bench;

/* Adds rows to the report only if it succeeds. */
typedef bool Benchmark(Bench *bench, GError **error);

Benchmark bench_create, bench_first_command, bench_create_cold, bench_burst, bench_churn;
Benchmark bench_call, bench_transfer, bench_egress;
Benchmark bench_checkpoint, bench_checkpoint_large, bench_fork, bench_fork_many, bench_rollback,
    bench_pause, bench_resume;
Benchmark bench_idle_memory, bench_idle_cpu;

/* The PSS of `count` new sandboxes together, idle after one command. Empties the pool. */
bool bench_weigh_idle(Bench *bench, unsigned count, double *mib, GError **error);

/*
 * Finds the processes of the sandboxes that start between these two calls, once they are idle. The
 * first call empties the pool, so that no other jail starts.
 */
Processes *bench_begin_census(Bench *bench, GError **error);
Processes *bench_end_census(Bench *bench, Processes *before, unsigned sandboxes, GError **error);
