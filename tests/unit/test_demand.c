#include <glib.h>

#include "node/demand.h"

#define LIMIT 8
#define PERIOD 100

static Demand after_misses(uint32_t memory_mib, unsigned misses, int64_t now)
{
    Demand demand = {memory_mib};
    for (unsigned i = 0; i < misses; i++)
        demand_note_create(&demand, true, LIMIT, now);
    return demand;
}

static void test_grows_with_misses(void)
{
    Demand demand = after_misses(512, 3, 0);
    for (int i = 0; i < 50; i++)
        demand_note_create(&demand, false, LIMIT, 1);
    g_assert_cmpuint(demand.wanted, ==, 3);
    g_assert_cmpuint(after_misses(512, 100, 0).wanted, ==, LIMIT);
}

static void test_shrinks_to_its_creates(void)
{
    int64_t now = 12345;
    Demand demand = after_misses(512, 5, now);
    demand_age(&demand, PERIOD, now += PERIOD);
    g_assert_cmpuint(demand.wanted, ==, 5);

    demand_note_create(&demand, false, LIMIT, now);
    demand_note_create(&demand, false, LIMIT, now);
    demand_age(&demand, PERIOD, now + PERIOD - 1);
    g_assert_cmpuint(demand.wanted, ==, 5);
    demand_age(&demand, PERIOD, now += PERIOD);
    g_assert_cmpuint(demand.wanted, ==, 2);
    demand_age(&demand, PERIOD, now + PERIOD);
    g_assert_cmpuint(demand.wanted, ==, 0);
}

static void test_budget(void)
{
    Demand old = after_misses(512, 8, 1), modest = after_misses(256, 1, 2),
           recent = after_misses(512, 8, 3), huge = after_misses(65536, 8, 4);
    static const struct {
        uint64_t budget;
        unsigned old, modest, recent;
    } cases[] = {
        {0, 0, 0, 0},    {256, 0, 1, 0},  {512, 0, 0, 1},   {1280, 1, 1, 1},
        {1792, 1, 1, 2}, {4352, 4, 1, 4}, {60000, 8, 1, 8}, {0, 0, 0, 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        demand_share((Demand *[]){&old, &huge, &modest, &recent}, 4, cases[i].budget);
        g_assert_cmpuint(old.granted, ==, cases[i].old);
        g_assert_cmpuint(modest.granted, ==, cases[i].modest);
        g_assert_cmpuint(recent.granted, ==, cases[i].recent);
        g_assert_cmpuint(huge.granted, ==, 0);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/demand/grows-with-misses", test_grows_with_misses);
    g_test_add_func("/demand/shrinks-to-its-creates", test_shrinks_to_its_creates);
    g_test_add_func("/demand/budget", test_budget);
    return g_test_run();
}
