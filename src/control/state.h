/* The one state machine of a sandbox. */
#pragma once

#include <stdbool.h>

typedef enum {
    /* Where a sandbox rests. These can be desired. */
    STATE_RUNNING,   /* a command works */
    STATE_PAUSED,    /* memory and disk are saved on its node */
    STATE_STOPPED,   /* only its disk is */
    STATE_SUSPENDED, /* it is in object storage, and on no node */
    STATE_FAILED,    /* Space has given up starting it, and keeps all that it has */
    STATE_DELETED,

    /* The steps between, which a node carries out. One that fails goes back to where it began. */
    STATE_CREATING,
    STATE_PAUSING,
    STATE_SUSPENDING,
    STATE_RESUMING,
    STATE_ROLLING_BACK,
    STATE_DELETING,
    STATE_COUNT,
} State;

/* As they are stored and shown. */
extern const char *const state_names[STATE_COUNT + 1];

bool state_is_step(State state);
bool state_may_change(State from, State to);

/* The step to take next on the way to `desired`, or `state` itself if there is none. */
State state_next(State state, State desired);
