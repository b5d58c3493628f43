#include "base/workers.h"

#define THREADS 2
#define LIMIT 8

typedef struct {
    Latch go, all_done;
    int running, finished;
} Line;

static void take_turn(void *data)
{
    Line *line = data;
    g_assert_cmpint(g_atomic_int_add(&line->running, 1), ==, 0);
    latch_wait(&line->go);
    g_atomic_int_add(&line->running, -1);
    if (g_atomic_int_add(&line->finished, 1) == LIMIT)
        latch_open(&line->all_done);
}

static void open_latch(void *latch)
{
    latch_open(latch);
}

static void test_one_name_holds_one_thread(void)
{
    static Workers *workers;
    static Line line;
    static Latch other;
    workers = workers_new(THREADS);
    for (int i = 0; i <= LIMIT; i++)
        g_assert_true(workers_run_in_turn(workers, "slow", LIMIT, take_turn, NULL, &line));
    g_assert_false(workers_run_in_turn(workers, "slow", LIMIT, take_turn, NULL, &line));

    g_assert_true(workers_run_in_turn(workers, "other", LIMIT, open_latch, NULL, &other));
    latch_wait(&other);
    g_assert_cmpint(g_atomic_int_get(&line.finished), ==, 0);

    latch_open(&line.go);
    latch_wait(&line.all_done);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/workers/one-name-holds-one-thread", test_one_name_holds_one_thread);
    return g_test_run();
}
