#include "guest/loop.h"

#include <sys/timerfd.h>
#include <time.h>

#include "guest/failure.h"

#define EVENTS_PER_TURN 64

static int epoll_fd;
static List tasks;

/* A binary heap, from index 1. One timer serves it, so that a sleep needs no timeout. */
static Alarm **heap;
static size_t heap_count, heap_capacity;
static Poller timer;
static uint64_t timer_due = UINT64_MAX;

uint64_t loop_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void task_schedule(Task *task)
{
    if (!task->link.list)
        list_append(&tasks, &task->link);
}

void task_cancel(Task *task)
{
    link_remove(&task->link);
}

static void heap_put(Alarm *alarm, size_t place)
{
    heap[place] = alarm;
    alarm->place = place;
}

/* Puts `alarm` where it belongs, starting from the vacant `place`. */
static void heap_settle(Alarm *alarm, size_t place)
{
    for (; place > 1 && heap[place / 2]->due > alarm->due; place /= 2)
        heap_put(heap[place / 2], place);
    for (size_t child; (child = 2 * place) <= heap_count; place = child) {
        if (child < heap_count && heap[child + 1]->due < heap[child]->due)
            child++;
        if (heap[child]->due >= alarm->due)
            break;
        heap_put(heap[child], place);
    }
    heap_put(alarm, place);
}

/* The timer is never put back: waking once in vain is cheaper than a call for each change. */
static void advance_timer(void)
{
    if (heap_count == 0 || heap[1]->due >= timer_due)
        return;
    timer_due = heap[1]->due;
    struct itimerspec setting = {
        .it_value = {(time_t)(timer_due / 1000), (long)(timer_due % 1000) * 1000000}};
    timerfd_settime(timer.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

void alarm_start(Alarm *alarm, uint64_t milliseconds)
{
    alarm_stop(alarm);
    if (heap_count + 1 >= heap_capacity) {
        heap_capacity = 2 * heap_capacity + 16;
        heap = allocated(reallocarray(heap, heap_capacity, sizeof(Alarm *)));
    }
    if (__builtin_add_overflow(loop_now(), milliseconds, &alarm->due))
        alarm->due = UINT64_MAX;
    heap_settle(alarm, ++heap_count);
    advance_timer();
}

void alarm_stop(Alarm *alarm)
{
    if (!alarm->place)
        return;
    Alarm *last = heap[heap_count--];
    if (last != alarm)
        heap_settle(last, alarm->place);
    alarm->place = 0;
}

static void ring_alarms(void *unused)
{
    uint64_t now = loop_now();
    while (heap_count > 0 && heap[1]->due <= now) {
        Alarm *alarm = heap[1];
        alarm_stop(alarm);
        alarm->action(alarm->data);
    }
    timer_due = UINT64_MAX;
    advance_timer();
}

static void control(Poller *poller, int command, uint32_t events)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = poller};
    if (epoll_ctl(epoll_fd, command, poller->fd, &event) < 0)
        die("cannot poll descriptor %d", poller->fd);
}

void poller_start(Poller *poller, int fd, uint32_t events, Action action, void *data)
{
    *poller = (Poller){.task = {action, data}, .fd = fd};
    control(poller, EPOLL_CTL_ADD, events);
}

void poller_change(Poller *poller, uint32_t events)
{
    control(poller, EPOLL_CTL_MOD, events);
}

int poller_stop(Poller *poller)
{
    task_cancel(&poller->task);
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, poller->fd, NULL);
    return descriptor_take(&poller->fd);
}

void loop_init(void)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    poller_start(&timer, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), EPOLLIN,
                 ring_alarms, NULL);
}

void loop_turn(bool wait)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(epoll_fd, events, EVENTS_PER_TURN, wait && !tasks.first ? -1 : 0);
    for (int i = 0; i < count; i++) {
        Poller *poller = events[i].data.ptr;
        poller->readable |= (events[i].events & (EPOLLIN | EPOLLERR | EPOLLHUP)) != 0;
        poller->writable |= (events[i].events & (EPOLLOUT | EPOLLERR | EPOLLHUP)) != 0;
        task_schedule(&poller->task);
    }

    /* A task that schedules itself again waits for the next turn. */
    for (size_t left = tasks.count; left > 0 && tasks.first; left--) {
        Task *task = LIST_HEAD_ITEM(&tasks, Task, link);
        task_cancel(task);
        task->action(task->data);
    }
}
