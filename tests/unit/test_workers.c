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

typedef struct {
    Latch started, go;
} Held;

static void hold(void *data)
{
    Held *held = data;
    latch_open(&held->started);
    latch_wait(&held->go);
}

static void test_one_name_holds_its_width(void)
{
    static Workers *workers;
    static Held jobs[3];
    static Latch other;
    workers = workers_new(3);
    for (int i = 0; i < 3; i++)
        g_assert_true(workers_run_abreast(workers, "slow", 2, 1, hold, NULL, &jobs[i]));
    g_assert_false(workers_run_abreast(workers, "slow", 2, 1, hold, NULL, NULL));
    latch_wait(&jobs[0].started);
    latch_wait(&jobs[1].started);

    g_assert_true(workers_run_abreast(workers, "other", 2, 1, open_latch, NULL, &other));
    latch_wait(&other);

    latch_open(&jobs[1].go);
    latch_wait(&jobs[2].started);
    latch_open(&jobs[0].go);
    latch_open(&jobs[2].go);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/workers/one-name-holds-one-thread", test_one_name_holds_one_thread);
    g_test_add_func("/workers/one-name-holds-its-width", test_one_name_holds_its_width);
    return g_test_run();
}
