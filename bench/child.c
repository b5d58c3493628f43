#include "bench/child.h"

#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "bench/pace.h"
#include "cli/say.h"

#define NOBODY 65534
#define SETUP_FAILED 125

static void prepare(void *data)
{
    const char *root = data;
    /* Ctrl-C must not stop a container runtime halfway. */
    setsid();
    signal(SIGPIPE, SIG_DFL);
    if (root && (chroot(root) < 0 || chdir("/") < 0 || setgroups(0, NULL) < 0 ||
                 setgid(NOBODY) < 0 || setuid(NOBODY) < 0))
        _exit(SETUP_FAILED);
    /* Last, since a change of user clears it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

Child *child_start(const ChildStart *start, GError **error)
{
    int targets[CHILD_MAX_FDS];
    g_assert(start->fd_count <= CHILD_MAX_FDS);
    for (int i = 0; i < CHILD_MAX_FDS; i++)
        targets[i] = CHILD_FIRST_FD + i;

    g_autoptr(Child) child = g_new(Child, 1);
    *child = (Child){.pidfd = -1, .output = memfd_create("output", MFD_CLOEXEC)};
    if (child->output < 0) {
        fail_errno(error, "cannot make a file in memory");
        return NULL;
    }
    if (!g_spawn_async_with_pipes_and_fds(
            "/", start->arguments, NULL, G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDIN_FROM_DEV_NULL,
            prepare, (void *)start->root, -1, child->output, child->output, start->fds, targets,
            start->fd_count, &child->pid, NULL, NULL, NULL, error))
        return NULL;
    child->pidfd = pidfd_open(child->pid, 0);
    if (child->pidfd < 0) {
        fail_errno(error, "cannot watch %s", start->arguments[0]);
        return NULL;
    }
    return g_steal_pointer(&child);
}

static int reap(Child *child)
{
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
    child->pid = 0;
    return status;
}

void child_free(Child *child)
{
    if (child->pid > 0) {
        kill(child->pid, SIGKILL);
        reap(child);
    }
    fd_clear(&child->pidfd);
    fd_clear(&child->output);
    g_free(child);
}

bool child_explain(const Child *child, GError **error)
{
    if (!error)
        return false;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", child->output);
    g_autofree char *tail = say_log_tail(path, 0);
    g_autoptr(GError) cause = g_steal_pointer(error);
    return fail(error, error_status(cause), "%s%s", cause->message, tail);
}

bool child_run(const char *const *arguments, GError **error)
{
    g_autoptr(Child) child = child_start(&(ChildStart){arguments}, error);
    if (!child)
        return false;
    if (pace_poll(child->pidfd, POLLIN, pace_now() + STEP_TIMEOUT_MS, error) &&
        g_spawn_check_wait_status(reap(child), error))
        return true;
    child_explain(child, error);
    return fail_context(error, "%s", arguments[0]);
}
