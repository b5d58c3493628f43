/* The cache of routes and its repair, over a database of one record. */
#include "base/error.h"
#include "control/control.h"
#include "control/lifecycle.h"
#include "control/route.h"
#include "turns.h"

Control control;

static Sandbox record;
static int reads, wakes;

Sandbox *lifecycle_get(const char *tenant, const char *id, GError **error)
{
    g_atomic_int_inc(&reads);
    if (record.state != STATE_DELETED)
        return g_memdup2(&record, sizeof record);
    fail(error, STATUS_NO_SANDBOX, "it was killed");
    return NULL;
}

Sandbox *lifecycle_await(const char *id, bool wake, GError **error)
{
    g_atomic_int_add(&wakes, wake);
    return g_memdup2(&record, sizeof record);
}

typedef struct {
    unsigned count;
    Route *route;
    Status status;
} Answers;

static void clear_answers(Answers *answers)
{
    g_clear_pointer(&answers->route, route_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Answers, clear_answers)

static void on_route(Route *route, const GError *error, void *data)
{
    Answers *answers = data;
    clear_answers(answers);
    *answers = (Answers){answers->count + 1, route ? route_ref(route) : NULL, error_status(error)};
}

static Route *first_route(const char *id, State state)
{
    record = (Sandbox){.execution.generation = 1, .state = state, .host_mask = ""};
    record.https_ports = bytes_of_text("");
    g_strlcpy(record.execution.sandbox, id, NAME_SIZE);
    reads = wakes = 0;
    Answers answers = {0};
    route_resolve(id, on_route, &answers);
    RUN_UNTIL(answers.count == 1);
    g_assert_nonnull(answers.route);
    return answers.route;
}

static void test_repairs_share_one_read(void)
{
    g_autoptr(Route) stale = first_route("shared", STATE_RUNNING);
    g_auto(Answers) answers = {0};
    record.execution.generation = 2;
    for (int i = 0; i < 10; i++)
        route_repair(stale, on_route, &answers);
    RUN_UNTIL(answers.count == 10);
    g_assert_cmpuint(answers.route->execution.generation, ==, 2);

    /* A late complaint about the old route does not evict the new one. */
    route_repair(stale, on_route, &answers);
    g_assert_cmpuint(answers.count, ==, 11);
    g_assert_cmpuint(answers.route->execution.generation, ==, 2);
    g_assert_cmpint(reads, ==, 2);
}

static void test_an_update_beats_a_repair(void)
{
    g_autoptr(Route) stale = first_route("overtaken", STATE_RUNNING);
    g_auto(Answers) answers = {0};
    Sandbox later = record;
    later.execution.generation = 3;
    record.execution.generation = 2;
    route_update(&later);
    route_repair(stale, on_route, &answers);
    RUN_UNTIL(answers.count == 1);
    route_resolve("overtaken", on_route, &answers);
    g_assert_cmpuint(answers.count, ==, 2);
    g_assert_cmpuint(answers.route->execution.generation, ==, 3);
}

static void test_only_a_repair_wakes(void)
{
    g_autoptr(Route) stale = first_route("asleep", STATE_PAUSED);
    g_auto(Answers) answers = {0};
    g_assert_cmpint(wakes, ==, 0);
    route_repair(stale, on_route, &answers);
    RUN_UNTIL(answers.count == 1);
    g_assert_cmpint(wakes, ==, 1);
}

static void test_a_failed_repair_drops_the_route(void)
{
    g_autoptr(Route) stale = first_route("killed", STATE_RUNNING);
    g_auto(Answers) answers = {0};
    record.state = STATE_DELETED;
    route_repair(stale, on_route, &answers);
    RUN_UNTIL(answers.count == 1);
    route_resolve("killed", on_route, &answers);
    RUN_UNTIL(answers.count == 2);
    g_assert_cmpint(answers.status, ==, STATUS_NO_SANDBOX);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    control.queries = control.operations = workers_new(1);
    g_test_add_func("/route/repairs-share-one-read", test_repairs_share_one_read);
    g_test_add_func("/route/an-update-beats-a-repair", test_an_update_beats_a_repair);
    g_test_add_func("/route/only-a-repair-wakes", test_only_a_repair_wakes);
    g_test_add_func("/route/a-failed-repair-drops-the-route", test_a_failed_repair_drops_the_route);
    return g_test_run();
}
