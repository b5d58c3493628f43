/* The event loop: descriptors, alarms and tasks. Only one thread at a time runs it; see job.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "guest/list.h"

typedef void (*Action)(void *data);

void loop_init(void);
/* Runs what is due. If nothing is and `wait` is set, it sleeps until something is. */
void loop_turn(bool wait);
/* Monotonic milliseconds. They stand still while the machine is stopped. */
uint64_t loop_now(void);

/* Something to do soon, outside the present call chain. Cancel it before its memory goes. */
typedef struct {
    Action action;
    void *data;
    Link link;
} Task;

/* Scheduling twice is the same as once. */
void task_schedule(Task *task);
void task_cancel(Task *task);

typedef struct {
    Action action;
    void *data;
    uint64_t due;
    size_t place; /* in the heap, from 1; 0 if it is not set */
} Alarm;

/* Fires once; replaces an earlier start. */
void alarm_start(Alarm *alarm, uint64_t milliseconds);
void alarm_stop(Alarm *alarm);

/*
 * A non-blocking descriptor. Changes are reported once, by setting a flag and scheduling the task.
 * The owner clears the flag when it meets EAGAIN, so pausing and resuming cost no system call.
 */
typedef struct {
    Task task;
    int fd;
    bool readable, writable;
} Poller;

/* `events` is EPOLLIN, EPOLLOUT or both. An error or hang-up sets both flags. */
void poller_start(Poller *poller, int fd, uint32_t events, Action action, void *data);
/* Replaces the events, and reports those that hold now. */
void poller_change(Poller *poller, uint32_t events);
/* Gives the descriptor back. */
int poller_stop(Poller *poller);
