#include "node/retention.h"

/* Below each age, one stays for each stretch of this length. */
static const struct {
    int64_t age, spacing;
} tiers[] = {
    {G_TIME_SPAN_HOUR, 5 * G_TIME_SPAN_MINUTE},
    {G_TIME_SPAN_DAY, G_TIME_SPAN_HOUR},
    {30 * G_TIME_SPAN_DAY, G_TIME_SPAN_DAY},
    {INT64_MAX, 30 * G_TIME_SPAN_DAY},
};

static bool is_automatic(const Candidate *candidate)
{
    return candidate->info->reason < REASON_USER;
}

static int64_t spacing_at(int64_t age)
{
    size_t tier = 0;
    while (age >= tiers[tier].age)
        tier++;
    return tiers[tier].spacing;
}

/*
 * Stretches are fixed in time, and each tier's nest in the next. Keeping the oldest of each means
 * that what a coarser tier will want has not been dropped by a finer one.
 */
static void thin_by_age(Candidate *candidates, size_t count, int64_t now_us, bool memory)
{
    size_t newer = 0;
    Candidate *previous = NULL;
    for (Candidate *candidate = candidates; candidate < candidates + count; candidate++) {
        if (!is_automatic(candidate) || candidate->info->memory != memory)
            continue;
        if (newer == 0)
            candidate->pinned = true;
        if (newer++ > RETAIN_NEWEST) {
            int64_t spacing = spacing_at(now_us - previous->info->created_us);
            previous->drop = !previous->pinned && previous->info->created_us / spacing ==
                                                      candidate->info->created_us / spacing;
        }
        previous = candidate;
    }
}

void retention_choose(Candidate *candidates, size_t count, int64_t now_us, uint64_t budget)
{
    thin_by_age(candidates, count, now_us, false);
    thin_by_age(candidates, count, now_us, true);

    uint64_t spent = 0;
    for (size_t i = 0; budget > 0 && i < count; i++) {
        if (!is_automatic(&candidates[i]) || candidates[i].drop)
            continue;
        spent += candidates[i].cost;
        candidates[i].drop = spent > budget && !candidates[i].pinned;
    }
}
