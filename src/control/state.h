/* The one state machine of a sandbox. */
#pragma once

#include <stdbool.h>

typedef enum {
    STATE_CREATING,
    STATE_RUNNING, /* a command works */
    STATE_STOPPED, /* only its disk is left */
    STATE_BOOTING,
    STATE_FAILED, /* stopped, and Space has given up booting it */
    STATE_DELETING,
    STATE_DELETED,
    STATE_COUNT,
} State;

/* As they are stored and shown. */
extern const char *const state_names[STATE_COUNT + 1];

bool state_may_change(State from, State to);

/* The state to enter next on the way to `desired`, or `state` itself if there is none. */
State state_next(State state, State desired);

/* Whether it is a step between two others, which a node must finish. */
bool state_is_step(State state);
