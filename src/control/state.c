#include "control/state.h"

#include <stddef.h>

#define TO(state) (1U << (state))

const char *const state_names[] = {
    [STATE_CREATING] = "creating", [STATE_RUNNING] = "running", [STATE_STOPPED] = "stopped",
    [STATE_BOOTING] = "booting",   [STATE_FAILED] = "failed",   [STATE_DELETING] = "deleting",
    [STATE_DELETED] = "deleted",   [STATE_COUNT] = NULL,
};

/* clang-format off */
static const struct {
    bool step;
    State toward_running;
    unsigned changes;
} states[STATE_COUNT] = {
    [STATE_CREATING] = {true,  STATE_CREATING, TO(STATE_RUNNING) | TO(STATE_DELETING)},
    [STATE_RUNNING]  = {false, STATE_RUNNING,  TO(STATE_STOPPED) | TO(STATE_FAILED) | TO(STATE_DELETING)},
    [STATE_STOPPED]  = {false, STATE_BOOTING,  TO(STATE_BOOTING) | TO(STATE_DELETING)},
    [STATE_BOOTING]  = {true,  STATE_BOOTING,  TO(STATE_RUNNING) | TO(STATE_STOPPED) | TO(STATE_FAILED) | TO(STATE_DELETING)},
    [STATE_FAILED]   = {false, STATE_FAILED,   TO(STATE_STOPPED) | TO(STATE_DELETING)},
    [STATE_DELETING] = {true,  STATE_DELETING, TO(STATE_DELETED)},
    [STATE_DELETED]  = {false, STATE_DELETED,  0},
};
/* clang-format on */

bool state_may_change(State from, State to)
{
    return states[from].changes & TO(to);
}

State state_next(State state, State desired)
{
    if (desired == STATE_DELETED)
        return state_may_change(state, STATE_DELETING) ? STATE_DELETING : state;
    return states[state].toward_running;
}

bool state_is_step(State state)
{
    return states[state].step;
}
