#include "bench/figure.h"

#include <math.h>
#include <stdlib.h>

#include "bench/pace.h"

void samples_add(Samples *samples, double value)
{
    g_assert(samples->count < MAX_SAMPLES);
    samples->values[samples->count++] = value;
}

void samples_add_since(Samples *samples, double start)
{
    samples_add(samples, pace_now() - start);
}

static int compare(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

/* By nearest rank, so that every figure is one that was measured. */
static double percentile(const Samples *sorted, size_t percent)
{
    return sorted->values[(sorted->count * percent + 99) / 100 - 1];
}

Figure figure_single(const char *key, const char *unit, double value)
{
    return (Figure){key, unit, value, NAN};
}

Figure figure_of(const char *key, const char *unit, Samples *samples)
{
    g_assert(samples->count > 0);
    qsort(samples->values, samples->count, sizeof(double), compare);
    return (Figure){key, unit, percentile(samples, 50), percentile(samples, 90)};
}

Figure figure_throughput(const char *key, double mib, Samples *times)
{
    Figure time = figure_of(key, "ms", times);
    return (Figure){key, "MiB/s", mib * 1000 / time.value, mib * 1000 / time.p90};
}
