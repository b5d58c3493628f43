/*
 * The program's one event loop. Everything here belongs to the thread that runs it, except
 * loop_post() and loop_call(). Timers and watches may be freed from their own callbacks.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <uv.h>

typedef void (*Callback)(void *data);

/* Call on the loop's thread before anything else here. */
void loop_init(void);
/* Returns after loop_stop(), and may then be called again. */
void loop_run(void);
void loop_stop(void);

/* From any thread: runs `callback` on the loop, in the order of posting. */
void loop_post(Callback callback, void *data);
/* From a worker: the same, and waits until it has run. */
void loop_call(Callback callback, void *data);

void loop_on_signal(int number, Callback callback, void *data);

/* Work to do once before the loop next sleeps, such as one write for many messages. */
typedef struct {
    Callback callback;
    void *data;
    GList link;
} Deferred;

/* Scheduling twice is the same as once. Cancel before the Deferred's memory goes. */
void deferred_schedule(Deferred *deferred);
void deferred_cancel(Deferred *deferred);

typedef struct Timer Timer;

Timer *timer_new(Callback callback, void *data);
/* Fires once; replaces an earlier start. */
void timer_start(Timer *timer, uint64_t milliseconds);
void timer_stop(Timer *timer);
void timer_free(Timer *timer);

typedef struct Watch Watch;
/* `events` holds UV_READABLE, UV_WRITABLE and UV_DISCONNECT; an error shows as all three. */
typedef void (*WatchCallback)(int events, void *data);

/* Makes `fd` non-blocking. The caller still owns it, and closes it after watch_free(). */
Watch *watch_new(int fd, int events, WatchCallback callback, void *data);
void watch_set(Watch *watch, int events);
void watch_free(Watch *watch);

/* Wall-clock milliseconds since 1970. */
static inline int64_t now_ms(void)
{
    return g_get_real_time() / 1000;
}
