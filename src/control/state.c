#include "control/state.h"

#include <stddef.h>

const char *const state_names[] = {
    [STATE_RUNNING] = "running",
    [STATE_PAUSED] = "paused",
    [STATE_STOPPED] = "stopped",
    [STATE_SUSPENDED] = "suspended",
    [STATE_FAILED] = "failed",
    [STATE_DELETED] = "deleted",
    [STATE_CREATING] = "creating",
    [STATE_PAUSING] = "pausing",
    [STATE_SUSPENDING] = "suspending",
    [STATE_RESUMING] = "resuming",
    [STATE_ROLLING_BACK] = "rolling_back",
    [STATE_DELETING] = "deleting",
    [STATE_COUNT] = NULL,
};

#define IS(state) (1U << STATE_##state)
#define ASLEEP (IS(PAUSED) | IS(STOPPED) | IS(SUSPENDED) | IS(FAILED))
#define ALIVE (~(IS(DELETING) | IS(DELETED)))

/* Every change there is. The first that is `toward` a desired state is the way there. */
/* clang-format off */
static const struct {
    unsigned from, to, toward;
} changes[] = {
    {ALIVE,                                 IS(DELETING),     IS(DELETED)},
    {IS(RUNNING),                           IS(PAUSING),      IS(PAUSED) | IS(STOPPED) | IS(SUSPENDED)},
    {IS(PAUSED) | IS(STOPPED) | IS(FAILED), IS(SUSPENDING),   IS(SUSPENDED)},
    {ASLEEP,                                IS(RESUMING),     IS(RUNNING)},
    {IS(RUNNING) | ASLEEP,                  IS(ROLLING_BACK)},

    /* Its node reports that it was saved, or has crashed. */
    {IS(RUNNING),                           IS(PAUSED) | IS(STOPPED) | IS(FAILED)},

    {IS(CREATING),                          IS(RUNNING)},
    {IS(PAUSING),                           IS(PAUSED) | IS(STOPPED) | IS(RUNNING)},
    {IS(SUSPENDING),                        ASLEEP},
    {IS(RESUMING),                          IS(RUNNING) | ASLEEP},
    {IS(ROLLING_BACK),                      IS(RUNNING) | ASLEEP},
    {IS(DELETING),                          IS(DELETED)},
};
/* clang-format on */

#define CHANGE_COUNT (sizeof changes / sizeof *changes)

bool state_is_step(State state)
{
    return state >= STATE_CREATING;
}

bool state_may_change(State from, State to)
{
    for (size_t i = 0; i < CHANGE_COUNT; i++)
        if ((changes[i].from >> from & 1) && (changes[i].to >> to & 1))
            return true;
    return false;
}

State state_next(State state, State desired)
{
    for (size_t i = 0; i < CHANGE_COUNT; i++)
        if ((changes[i].from >> state & 1) && (changes[i].toward >> desired & 1))
            return (State)__builtin_ctz(changes[i].to);
    return state;
}
