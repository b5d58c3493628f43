/* What must hold of the whole table of a sandbox's states. */
#include <glib.h>

#include "control/state.h"

/* Where a step ends that succeeds. */
static const State results[STATE_COUNT] = {
    [STATE_CREATING] = STATE_RUNNING,     [STATE_PAUSING] = STATE_PAUSED,
    [STATE_SUSPENDING] = STATE_SUSPENDED, [STATE_RESUMING] = STATE_RUNNING,
    [STATE_ROLLING_BACK] = STATE_RUNNING, [STATE_DELETING] = STATE_DELETED,
};

static State converge(State state, State desired)
{
    for (unsigned changes = 0;; changes++) {
        g_assert_cmpuint(changes, <, STATE_COUNT);
        State next = state_next(state, desired);
        if (next == state && !state_is_step(state))
            return state;
        if (next == state)
            next = results[state];
        g_assert_true(state_may_change(state, next));
        state = next;
    }
}

static void test_convergence(void)
{
    for (State from = 0; from < STATE_COUNT; from++) {
        bool killed = from == STATE_DELETING || from == STATE_DELETED;
        for (State desired = 0; desired < STATE_COUNT; desired++) {
            if (state_is_step(desired))
                continue;
            State reached = converge(from, desired);
            if (killed)
                g_assert_cmpint(reached, ==, STATE_DELETED);
            else if (desired == STATE_PAUSED || desired == STATE_STOPPED)
                g_assert_cmpint(reached, !=, STATE_RUNNING);
            else if (desired != STATE_FAILED)
                g_assert_cmpint(reached, ==, desired);
        }
    }
}

static void test_a_kill_is_final(void)
{
    for (State state = 0; state < STATE_COUNT; state++) {
        g_assert_false(state_may_change(STATE_DELETED, state));
        g_assert_cmpint(state_may_change(STATE_DELETING, state), ==, state == STATE_DELETED);
        g_assert_cmpint(state_may_change(state, STATE_DELETED), ==, state == STATE_DELETING);
    }
}

static void test_a_failed_step_can_go_back(void)
{
    for (State origin = 0; origin < STATE_COUNT; origin++)
        for (State step = 0; step < STATE_COUNT; step++)
            if (state_is_step(step) && step != STATE_DELETING && state_may_change(origin, step))
                g_assert_true(!state_is_step(origin) && state_may_change(step, origin));
}

static void test_only_a_step_starts_or_stores(void)
{
    for (State from = 0; from < STATE_COUNT; from++)
        if (state_may_change(from, STATE_RUNNING) || state_may_change(from, STATE_SUSPENDED))
            g_assert_true(state_is_step(from));
}

static void test_names(void)
{
    g_assert_cmpuint(g_strv_length((char **)state_names), ==, STATE_COUNT);
    for (State state = 0; state < STATE_COUNT; state++)
        g_assert_false(g_strv_contains(state_names + state + 1, state_names[state]));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/state/convergence", test_convergence);
    g_test_add_func("/state/a-kill-is-final", test_a_kill_is_final);
    g_test_add_func("/state/a-failed-step-can-go-back", test_a_failed_step_can_go_back);
    g_test_add_func("/state/only-a-step-starts-or-stores", test_only_a_step_starts_or_stores);
    g_test_add_func("/state/names", test_names);
    return g_test_run();
}
