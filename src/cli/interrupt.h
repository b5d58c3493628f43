/* Turns the signals that ask a program to end into events, for as long as an Interrupts lives. */
#pragma once

#include <glib.h>
#include <signal.h>

typedef struct {
    int fd;
    sigset_t previous;
} Interrupts;

typedef enum {
    WAKE_TIMEOUT,
    WAKE_INTERRUPT,
    WAKE_EXIT,
} Wake;

Interrupts interrupts_catch(void);
void interrupts_release(Interrupts *interrupts);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Interrupts, interrupts_release)

/* Sleeps until a signal comes, the process `pidfd` exits, or the time is up. */
Wake interrupts_wait(const Interrupts *interrupts, int pidfd, int milliseconds);
