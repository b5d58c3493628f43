/* Thinning, over simulated months. */
#include "node/retention.h"

#define SEEDS 8
#define START_US (20000 * G_TIME_SPAN_DAY)
#define DURATION_US (100 * G_TIME_SPAN_DAY)
/* Of one kind: the newest, and one for each stretch of each tier, with its edges. */
#define MOST_KEPT (RETAIN_NEWEST + 13 + 25 + 31 + 5)
#define LARGEST_COST 100

static bool is_automatic(const SnapshotInfo *info)
{
    return info->reason < REASON_USER;
}

/* Checks what holds after every choice. Returns the cost of what could have been dropped. */
static uint64_t check_choice(const Candidate *candidates, size_t count, bool budgeted)
{
    unsigned seen[2] = {0}, kept[2] = {0};
    uint64_t spent = 0;
    for (const Candidate *one = candidates; one < candidates + count; one++) {
        if (!is_automatic(one->info)) {
            g_assert_false(one->drop);
            continue;
        }
        unsigned rank = seen[one->info->memory]++;
        if (rank < (budgeted ? 1 : RETAIN_NEWEST))
            g_assert_false(one->drop);
        kept[one->info->memory] += !one->drop;
        spent += one->drop || rank == 0 ? 0 : one->cost;
    }
    g_assert_cmpuint(MAX(kept[0], kept[1]), <=, MOST_KEPT);
    return spent;
}

static void thin(GArray *kept, int64_t now_us, uint64_t budget)
{
    size_t count = kept->len;
    g_autofree Candidate *candidates = g_new0(Candidate, count);
    for (size_t i = 0; i < count; i++) {
        const SnapshotInfo *info = &g_array_index(kept, SnapshotInfo, i);
        candidates[i] = (Candidate){info, info->disk_bytes};
    }
    retention_choose(candidates, count, now_us, budget);
    uint64_t spent = check_choice(candidates, count, budget > 0);
    g_assert_true(budget == 0 || spent <= budget);
    for (size_t i = count; i-- > 0;)
        if (candidates[i].drop)
            g_array_remove_index(kept, (unsigned)i);
}

/* Bursts of work, with rests of up to a day. Both arrays are newest first. */
static void simulate(uint32_t seed, uint64_t budget, GArray *taken, GArray *kept)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (int64_t now_us = START_US; now_us < START_US + DURATION_US;) {
        int longest = g_rand_int_range(random, 0, 30) ? 300 : 86400;
        now_us += g_rand_int_range(random, 1, longest) * G_TIME_SPAN_SECOND;
        int reasons = g_rand_int_range(random, 0, 100) ? REASON_USER : REASON_COUNT;
        SnapshotInfo info = {.memory = g_rand_int_range(random, 0, 10) == 0,
                             .reason = (uint32_t)g_rand_int_range(random, 0, reasons),
                             .created_us = now_us,
                             .disk_bytes = (uint64_t)g_rand_int_range(random, 0, LARGEST_COST)};
        g_array_prepend_val(taken, info);
        g_array_prepend_val(kept, info);
        thin(kept, now_us, budget);
    }
}

static int64_t promised_spacing(int64_t age)
{
    if (age < G_TIME_SPAN_DAY)
        return age < G_TIME_SPAN_HOUR ? 5 * G_TIME_SPAN_MINUTE : G_TIME_SPAN_HOUR;
    return age < 30 * G_TIME_SPAN_DAY ? G_TIME_SPAN_DAY : 30 * G_TIME_SPAN_DAY;
}

/* The latest that stays of the same kind, and is no newer. */
static const SnapshotInfo *stand_in(const GArray *kept, const SnapshotInfo *wanted)
{
    for (unsigned i = 0; i < kept->len; i++) {
        const SnapshotInfo *info = &g_array_index(kept, SnapshotInfo, i);
        if (info->memory == wanted->memory && info->created_us <= wanted->created_us)
            return info;
    }
    g_assert_not_reached();
}

static void test_tiers(void)
{
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        g_autoptr(GArray) taken = g_array_new(FALSE, FALSE, sizeof(SnapshotInfo));
        g_autoptr(GArray) kept = g_array_new(FALSE, FALSE, sizeof(SnapshotInfo));
        simulate(seed, 0, taken, kept);
        g_assert_cmpuint(taken->len, >, 10 * kept->len);

        int64_t now_us = g_array_index(taken, SnapshotInfo, 0).created_us;
        for (unsigned i = 0; i < taken->len; i++) {
            const SnapshotInfo *wanted = &g_array_index(taken, SnapshotInfo, i);
            int64_t found_us = stand_in(kept, wanted)->created_us;
            g_assert_cmpint(wanted->created_us - found_us, <, promised_spacing(now_us - found_us));
        }
    }
}

static void test_budget(void)
{
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        g_autoptr(GArray) taken = g_array_new(FALSE, FALSE, sizeof(SnapshotInfo));
        g_autoptr(GArray) kept = g_array_new(FALSE, FALSE, sizeof(SnapshotInfo));
        simulate(seed, UINT64_C(1) << (seed + 3), taken, kept);
    }
}

/* The oldest go first, but not one that is pinned. */
static void test_order(void)
{
    SnapshotInfo infos[6];
    Candidate candidates[G_N_ELEMENTS(infos)];
    for (unsigned i = 0; i < G_N_ELEMENTS(infos); i++) {
        infos[i] = (SnapshotInfo){.created_us = START_US - i};
        candidates[i] = (Candidate){&infos[i], 10, .pinned = i == 4};
    }
    retention_choose(candidates, G_N_ELEMENTS(infos), START_US, 30);
    for (unsigned i = 0; i < G_N_ELEMENTS(infos); i++)
        g_assert_cmpint(candidates[i].drop, ==, i == 3 || i == 5);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/retention/tiers", test_tiers);
    g_test_add_func("/retention/budget", test_budget);
    g_test_add_func("/retention/order", test_order);
    return g_test_run();
}
