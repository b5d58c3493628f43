#include "cli/interrupt.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/fd.h"

Interrupts interrupts_catch(void)
{
    Interrupts interrupts;
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, &interrupts.previous);
    interrupts.fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    return interrupts;
}

void interrupts_release(Interrupts *interrupts)
{
    fd_clear(&interrupts->fd);
    sigprocmask(SIG_SETMASK, &interrupts->previous, NULL);
}

Wake interrupts_wait(const Interrupts *interrupts, int pidfd, int milliseconds)
{
    struct pollfd sources[] = {{interrupts->fd, POLLIN}, {pidfd, POLLIN}};
    poll(sources, G_N_ELEMENTS(sources), milliseconds);
    struct signalfd_siginfo signal;
    if (read(interrupts->fd, &signal, sizeof signal) > 0)
        return WAKE_INTERRUPT;
    return sources[1].revents ? WAKE_EXIT : WAKE_TIMEOUT;
}
