/* Removes stored data whose time has passed. Any number of control planes may do so at once. */
#pragma once

/* A sweep whose work a guest can add to without end returns after this long, and goes on later. */
#define SWEEP_TURN_US (10 * G_TIME_SPAN_SECOND)

void sweeper_start(void);
