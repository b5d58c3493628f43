/* The benchmark's clock, and its early end. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* The longest that one step may take: enough for a boot under emulation on a busy host. */
#define STEP_TIMEOUT_MS 180000

/* Monotonic milliseconds. */
double pace_now(void);

/*
 * From here on a signal to end only makes the two calls below fail. So each step that is under way
 * finishes, and what it made can be removed.
 */
void pace_catch_signals(void);
bool pace_check(GError **error);
bool pace_sleep(unsigned milliseconds, GError **error);

/* Waits until `fd` has one of the events of poll(), and returns them. At `deadline`, returns 0. */
int pace_poll(int fd, short events, double deadline, GError **error);
