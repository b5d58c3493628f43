/* What Space is compared with. Each is measured once in a run, when a row first needs it. */
#pragma once

#include "bench/report.h"
#include "bench/site.h"

typedef enum {
    BASELINE_RUNC,
    BASELINE_GVISOR,
    BASELINE_FREEZE,
    BASELINE_SAVE,
    BASELINE_FREEZE_LARGE,
    BASELINE_RESTORE,
    BASELINE_STOCK_RUN,
    BASELINE_STOCK_RATE,
    BASELINE_STOCK,
    BASELINE_CHANNEL,
    BASELINE_CHANNEL_UP,
    BASELINE_CHANNEL_DOWN,
    BASELINE_COUNT,
} Baseline;

/* A set of baselines is a sum of these. */
#define NEEDS(name) (1u << BASELINE_##name)

/* Whether the host has the programs for this set. */
bool baseline_check(unsigned needs, GError **error);

/* Measures those of the set that have no key in `baselines` yet, and some that come with them. */
bool baseline_measure(Site *site, unsigned needs, Figure baselines[BASELINE_COUNT], GError **error);
