/* How many VMs each template's pool should hold. Only arithmetic: the caller tells the time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts as zeroes, but for `memory_mib`. */
typedef struct {
    uint32_t memory_mib; /* of one VM */
    unsigned wanted;
    unsigned granted; /* what the budget allows of that */
    unsigned creates; /* in the present period */
    int64_t period_start, last_create;
} Demand;

/* A create that finds the pool empty makes it want one VM more, up to `limit`. */
void demand_note_create(Demand *demand, bool missed, unsigned limit, int64_t now);

/* After each period a pool wants no more VMs than it had creates in that. */
void demand_age(Demand *demand, int64_t period, int64_t now);

/* Grants VMs one at a time to each in turn, the last used first. Reorders `demands`. */
void demand_share(Demand **demands, size_t count, uint64_t budget_mib);
