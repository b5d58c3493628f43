/* Samples, and the figure that sums them up. */
#pragma once

#include <stddef.h>

#define MAX_SAMPLES 1000

typedef struct {
    size_t count;
    double values[MAX_SAMPLES];
} Samples;

void samples_add(Samples *samples, double value);
/* Adds the milliseconds since `start`, which is from pace_now(). */
void samples_add_since(Samples *samples, double start);

typedef struct {
    const char *key, *unit;
    double value; /* the median, if there were samples */
    double p90;   /* nine samples in ten were at least this good; NAN if there were none */
} Figure;

Figure figure_single(const char *key, const char *unit, double value);
/* These sort the samples, of which there must be one or more. */
Figure figure_of(const char *key, const char *unit, Samples *samples);
/* From the milliseconds that it took to move `mib` each time. */
Figure figure_throughput(const char *key, double mib, Samples *times);
