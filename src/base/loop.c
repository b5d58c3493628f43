#include "base/loop.h"

#include "base/workers.h"

struct Timer {
    uv_timer_t handle;
    Callback callback;
    void *data;
};

struct Watch {
    uv_poll_t handle;
    int events;
    WatchCallback callback;
    void *data;
};

typedef struct {
    Callback callback;
    void *data;
    Latch *finished;
} Posted;

typedef struct {
    uv_signal_t handle;
    Callback callback;
    void *data;
} SignalHandler;

static GAsyncQueue *posted;
static uv_async_t wakeup;
static GQueue deferred_queue;
static uv_prepare_t before_sleep;

static void run_posted(uv_async_t *handle)
{
    Posted *item;
    while ((item = g_async_queue_try_pop(posted))) {
        item->callback(item->data);
        if (item->finished)
            latch_open(item->finished);
        g_free(item);
    }
}

static void run_deferred(uv_prepare_t *handle)
{
    while (deferred_queue.head) {
        Deferred *deferred = deferred_queue.head->data;
        deferred_cancel(deferred);
        deferred->callback(deferred->data);
    }
}

void loop_init(void)
{
    posted = g_async_queue_new();
    uv_async_init(uv_default_loop(), &wakeup, run_posted);
    uv_prepare_init(uv_default_loop(), &before_sleep);
    uv_prepare_start(&before_sleep, run_deferred);
}

void loop_run(void)
{
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}

void loop_stop(void)
{
    uv_stop(uv_default_loop());
}

static void post(Posted item)
{
    g_async_queue_push(posted, g_memdup2(&item, sizeof item));
    uv_async_send(&wakeup);
}

void loop_post(Callback callback, void *data)
{
    post((Posted){callback, data});
}

void loop_call(Callback callback, void *data)
{
    g_auto(Latch) finished = {0};
    post((Posted){callback, data, &finished});
    latch_wait(&finished);
}

static void on_signal(uv_signal_t *handle, int number)
{
    SignalHandler *handler = (SignalHandler *)handle;
    handler->callback(handler->data);
}

void loop_on_signal(int number, Callback callback, void *data)
{
    SignalHandler *handler = g_new(SignalHandler, 1);
    *handler = (SignalHandler){.callback = callback, .data = data};
    uv_signal_init(uv_default_loop(), &handler->handle);
    uv_signal_start(&handler->handle, on_signal, number);
}

void deferred_schedule(Deferred *deferred)
{
    if (deferred->link.data)
        return;
    deferred->link.data = deferred;
    g_queue_push_tail_link(&deferred_queue, &deferred->link);
}

void deferred_cancel(Deferred *deferred)
{
    if (!deferred->link.data)
        return;
    g_queue_unlink(&deferred_queue, &deferred->link);
    deferred->link.data = NULL;
}

static void free_handle(uv_handle_t *handle)
{
    g_free(handle);
}

Timer *timer_new(Callback callback, void *data)
{
    Timer *timer = g_new(Timer, 1);
    *timer = (Timer){.callback = callback, .data = data};
    uv_timer_init(uv_default_loop(), &timer->handle);
    return timer;
}

static void on_timer(uv_timer_t *handle)
{
    Timer *timer = (Timer *)handle;
    timer->callback(timer->data);
}

void timer_start(Timer *timer, uint64_t milliseconds)
{
    uv_update_time(uv_default_loop());
    uv_timer_start(&timer->handle, on_timer, milliseconds, 0);
}

void timer_stop(Timer *timer)
{
    uv_timer_stop(&timer->handle);
}

void timer_free(Timer *timer)
{
    if (timer)
        uv_close((uv_handle_t *)&timer->handle, free_handle);
}

static void on_poll(uv_poll_t *handle, int status, int events)
{
    Watch *watch = (Watch *)handle;
    if (status < 0) {
        /* libuv has stopped the handle; the next read or write names the error. */
        watch->events = 0;
        events = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
    }
    watch->callback(events, watch->data);
}

Watch *watch_new(int fd, int events, WatchCallback callback, void *data)
{
    Watch *watch = g_new(Watch, 1);
    *watch = (Watch){.callback = callback, .data = data};
    int result = uv_poll_init(uv_default_loop(), &watch->handle, fd);
    if (result < 0)
        g_error("cannot watch descriptor %d: %s", fd, uv_strerror(result));
    watch_set(watch, events);
    return watch;
}

void watch_set(Watch *watch, int events)
{
    if (events == watch->events)
        return;
    watch->events = events;
    uv_poll_start(&watch->handle, events, on_poll);
}

void watch_free(Watch *watch)
{
    if (watch)
        uv_close((uv_handle_t *)&watch->handle, free_handle);
}
