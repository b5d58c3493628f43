#include "guest/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/reboot.h>
#include <termios.h>
#include <unistd.h>

/* A long path is cut short so that the cause still fits. */
#define CAUSE_ROOM 64

bool failure_set(Failure *failure, Status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure->message, sizeof failure->message, format, arguments);
    va_end(arguments);
    failure->status = status;
    return false;
}

bool failure_from_errno(Failure *failure, const char *format, ...)
{
    int number = errno;
    char action[sizeof failure->message - CAUSE_ROOM];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(action, sizeof action, format, arguments);
    va_end(arguments);
    return failure_set(failure, status_from_errno(number), "%s: %s", action,
                       strerrordesc_np(number));
}

void die(const char *format, ...)
{
    const char *cause = strerror(errno);
    va_list arguments;
    va_start(arguments, format);
    fputs("space-guest: ", stderr);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, ": %s\n", cause);
    va_end(arguments);

    if (getpid() == 1) {
        tcdrain(STDERR_FILENO);
        reboot(RB_POWER_OFF);
    }
    _exit(EXIT_FAILURE);
}
