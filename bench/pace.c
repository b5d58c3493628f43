#include "bench/pace.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/error.h"

static atomic_bool interrupted;

double pace_now(void)
{
    return (double)g_get_monotonic_time() / G_TIME_SPAN_MILLISECOND;
}

static void on_signal(int number)
{
    interrupted = true;
}

void pace_catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        sigaction(numbers[i], &action, NULL);
}

bool pace_check(GError **error)
{
    return !interrupted || fail(error, STATUS_CANCELLED, "interrupted");
}

bool pace_sleep(unsigned milliseconds, GError **error)
{
    if (!interrupted)
        poll(NULL, 0, (int)milliseconds);
    return pace_check(error);
}

int pace_poll(int fd, short events, double deadline, GError **error)
{
    struct pollfd source = {fd, events};
    for (double left; (left = deadline - pace_now()) > 0;)
        if (poll(&source, 1, (int)left + 1) > 0)
            return source.revents;
    fail(error, STATUS_TIMEOUT, "no answer came in time");
    return 0;
}
