/* The daemon's one error convention: return false, and fill in a Failure. */
#pragma once

#include <stdbool.h>

#include "base/status.h"

/* A zeroed Failure is none: its status is STATUS_OK. */
typedef struct {
    Status status;
    char message[512];
} Failure;

/* Both return false. The second adds errno's text, and takes the status from it. */
bool failure_set(Failure *failure, Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
bool failure_from_errno(Failure *failure, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints the message and errno's text on the console, and powers the machine off. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
