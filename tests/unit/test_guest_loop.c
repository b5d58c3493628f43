/* The guest daemon's tables, alarms and jobs. */
#include <glib.h>
#include <semaphore.h>

#include "guest/job.h"
#include "guest/table.h"

#define ALARMS 200
#define STUCK_JOBS 100

static void test_table_matches_model(void)
{
    static int values[512];
    void *model[COUNT_OF(values)] = {0};
    Table table = {0};
    for (int round = 0; round < 50000; round++) {
        int i = g_test_rand_int_range(0, COUNT_OF(values));
        uint64_t key = (uint64_t)i << (i % 2 ? 40 : 0);
        g_assert_true(table_get(&table, key) == model[i]);
        if (g_test_rand_bit()) {
            table_set(&table, key, model[i] = &values[i]);
            table_remove(&table, key, &table);
        } else {
            table_remove(&table, key, &values[i]);
            model[i] = NULL;
        }
    }
    table_clear(&table);
}

static uint64_t last_due;
static int rung;

static void on_alarm(void *data)
{
    Alarm *alarm = data;
    g_assert_cmpuint(alarm->due, >=, last_due);
    g_assert_cmpuint(alarm->due, <=, loop_now());
    last_due = alarm->due;
    rung++;
}

static void test_alarms_ring_in_order(void)
{
    static Alarm alarms[ALARMS];
    Alarm never = {on_alarm, &never};
    loop_init();
    alarm_start(&never, UINT64_MAX);
    for (int i = 0; i < 2 * ALARMS; i++) {
        Alarm *alarm = &alarms[i % ALARMS];
        alarm->action = on_alarm;
        alarm->data = alarm;
        alarm_start(alarm, (uint64_t)g_test_rand_int_range(0, 40));
    }
    for (int i = 0; i < ALARMS; i += 2)
        alarm_stop(&alarms[i]);
    while (rung < ALARMS / 2)
        loop_turn(true);
    for (int i = 0; i < ALARMS; i++)
        g_assert_cmpuint(alarms[i].place, ==, 0);
    g_assert_cmpint(rung, ==, ALARMS / 2);
    alarm_stop(&never);
}

static sem_t gate;
static int finished;

static void wait_at_gate(void *data)
{
    sem_wait(&gate);
}

static void open_gate(void *data)
{
    for (int i = 0; i < STUCK_JOBS; i++)
        sem_post(&gate);
}

static void count_finished(void *data)
{
    if (++finished == STUCK_JOBS + 1)
        _exit(EXIT_SUCCESS);
}

static void start_job(void *data)
{
    g_assert_cmpint(finished, ==, 0);
    job_start(data);
}

static void flush_nothing(void)
{
}

/* The stuck jobs end only if an alarm rings, and an urgent job runs, in spite of them. */
static void test_stuck_jobs_leave_loop_running(void)
{
    if (!g_test_subprocess()) {
        g_test_trap_subprocess(NULL, 0, G_TEST_SUBPROCESS_INHERIT_STDERR);
        g_test_trap_assert_passed();
        return;
    }
    static Job stuck[STUCK_JOBS];
    Job urgent = {open_gate, count_finished, .rank = JOB_URGENT};
    Alarm later = {start_job, &urgent};
    loop_init();
    sem_init(&gate, 0, 0);
    for (int i = 0; i < STUCK_JOBS; i++) {
        stuck[i] = (Job){wait_at_gate, count_finished};
        job_start(&stuck[i]);
    }
    alarm_start(&later, 1000);
    jobs_serve(flush_nothing);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/table/matches-model", test_table_matches_model);
    g_test_add_func("/alarms/ring-in-order", test_alarms_ring_in_order);
    g_test_add_func("/jobs/stuck-jobs-leave-loop-running", test_stuck_jobs_leave_loop_running);
    return g_test_run();
}
