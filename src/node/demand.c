#include "node/demand.h"

#include <glib.h>
#include <stdlib.h>

void demand_note_create(Demand *demand, bool missed, unsigned limit, int64_t now)
{
    if (demand->wanted == 0)
        *demand = (Demand){demand->memory_mib, .period_start = now};
    demand->wanted = MIN(demand->wanted + missed, limit);
    demand->creates++;
    demand->last_create = now;
}

void demand_age(Demand *demand, int64_t period, int64_t now)
{
    if (now - demand->period_start < period)
        return;
    demand->wanted = MIN(demand->wanted, demand->creates);
    demand->creates = 0;
    demand->period_start = now;
}

static int last_used_first(const void *a, const void *b)
{
    int64_t first = (*(Demand *const *)a)->last_create, second = (*(Demand *const *)b)->last_create;
    return (first < second) - (first > second);
}

void demand_share(Demand **demands, size_t count, uint64_t budget_mib)
{
    if (count > 1)
        qsort(demands, count, sizeof *demands, last_used_first);
    for (size_t i = 0; i < count; i++)
        demands[i]->granted = 0;

    for (bool gave = true; gave;) {
        gave = false;
        for (size_t i = 0; i < count; i++) {
            Demand *demand = demands[i];
            if (demand->granted < demand->wanted && demand->memory_mib <= budget_mib) {
                budget_mib -= demand->memory_mib;
                demand->granted++;
                gave = true;
            }
        }
    }
}
