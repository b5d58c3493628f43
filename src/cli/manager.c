#include "cli/manager.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/image.h"
#include "cli/say.h"
#include "cli/slot.h"
#include "cli/volume.h"

#define MANAGER_PROGRAM PROGRAMS_DIR "/space-nodemgr"
#define STOP_TIMEOUT_MS (10 * 60 * 1000)

goffset manager_log_size(const Installation *installation)
{
    struct stat status;
    return fstatat(installation->fd, LOG_FILE, &status, 0) == 0 ? status.st_size : 0;
}

bool manager_fail(const Installation *installation, goffset offset, const char *what,
                  GError **error)
{
    g_autofree char *log = installation_path(installation, LOG_FILE);
    g_autofree char *tail = say_log_tail(log, offset);
    return fail(error, STATUS_INTERNAL, "%s; see %s%s", what, log, tail);
}

/* The pid of the lock's holder, or -1. */
static pid_t lock_holder(const Installation *installation)
{
    struct flock lock = {.l_type = F_WRLCK};
    auto_fd int fd = openat(installation->fd, MANAGER_LOCK_FILE, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : -1;
}

bool manager_find(const Installation *installation, int *pidfd, GError **error)
{
    *pidfd = -1;
    pid_t pid = lock_holder(installation);
    if (pid < 0)
        return true;
    if (pid == 0)
        return fail(error, STATUS_CONFLICT, "%s runs in another pid namespace", installation->dir);
    *pidfd = pidfd_open(pid, 0);
    if (*pidfd < 0 && errno != ESRCH)
        return fail_errno(error, "cannot reach the node manager");
    /* The pid may have gone to another process in between. */
    if (lock_holder(installation) != pid)
        fd_clear(pidfd);
    return true;
}

static void detach(void *data)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
}

/* `fds` go to MANAGER_FD_BASE_IMAGE and on. With none, the manager needs only the slot. */
static int spawn(const Installation *installation, const char *verb, const int *fds, size_t count,
                 GError **error)
{
    static const int targets[] = {MANAGER_FD_BASE_IMAGE, MANAGER_FD_LISTENER};
    g_autofree char *program = installation_path(installation, MANAGER_PROGRAM);
    g_autofree char *slot = g_strdup_printf("%u", installation->slot);
    const char *arguments[] = {
        program,
        verb,
        installation->dir,
        slot,
        count > 0 ? installation->runtime : NULL,
        installation->image,
        installation->accelerator,
        NULL,
    };

    auto_fd int log =
        openat(installation->fd, LOG_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0) {
        fail_errno(error, "cannot open the log in %s", installation->dir);
        return -1;
    }
    GPid pid;
    if (!g_spawn_async_with_pipes_and_fds("/", arguments, NULL, G_SPAWN_DO_NOT_REAP_CHILD, detach,
                                          NULL, -1, log, log, fds, targets, count, &pid, NULL, NULL,
                                          NULL, error))
        return -1;
    int pidfd = pidfd_open(pid, 0);
    if (pidfd < 0) {
        fail_errno(error, "cannot watch the node manager");
        kill(pid, SIGTERM);
    }
    return pidfd;
}

static int open_image(const Installation *installation, GError **error)
{
    g_autofree char *path = image_path(installation->image);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        fail_errno(error, "cannot open %s, which `space up` builds", path);
    return fd;
}

int manager_start(const Installation *installation, int listener, GError **error)
{
    auto_fd int image = open_image(installation, error);
    if (image < 0)
        return -1;
    unlinkat(installation->fd, SAVED_MARKER_FILE, 0);
    return spawn(installation, "run", (int[]){image, listener}, 2, error);
}

/* `end` is filled in only for a child of this process. */
static bool await_exit(int pidfd, siginfo_t *end, GError **error)
{
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){pidfd, POLLIN}, 1, STOP_TIMEOUT_MS)) != 1)
        return fail(error, STATUS_TIMEOUT, "the node manager does not stop");
    waitid(P_PIDFD, (id_t)pidfd, end, WEXITED);
    return true;
}

static bool discard(const Installation *installation, GError **error)
{
    goffset offset = manager_log_size(installation);
    siginfo_t end = {0};
    auto_fd int pidfd = spawn(installation, "discard", NULL, 0, error);
    if (pidfd < 0 || !await_exit(pidfd, &end, error))
        return false;
    return end.si_status == 0 ||
           manager_fail(installation, offset, "cannot end the installation's processes", error);
}

static bool save_orphans(const Installation *installation, GError **error)
{
    auto_fd int image = open_image(installation, error);
    auto_fd int pidfd = image < 0 ? -1 : spawn(installation, "save", &image, 1, error);
    return pidfd >= 0 && await_exit(pidfd, &(siginfo_t){0}, error);
}

static bool terminate(int pidfd, int signal, GError **error)
{
    pidfd_send_signal(pidfd, signal, NULL, 0);
    return await_exit(pidfd, &(siginfo_t){0}, error);
}

void manager_abandon(const Installation *installation, int pidfd)
{
    /* It may not hold its lock yet, so manager_stop() alone could miss it. */
    if (terminate(pidfd, SIGTERM, NULL))
        manager_stop(installation, true, NULL);
}

bool manager_stop(const Installation *installation, bool save, GError **error)
{
    /* It has never run, or it is a copy, and the slot's processes are the original's. */
    if (!installation->listen || slot_is_foreign(installation))
        return true;

    goffset offset = manager_log_size(installation);
    auto_fd int pidfd = -1;
    if (!manager_find(installation, &pidfd, error))
        return false;
    bool unsaved = pidfd >= 0 || !installation_has(installation, SAVED_MARKER_FILE);
    if (save && unsaved) {
        /* A node that has to start for the save would fail on a wrong setting, and all be lost. */
        g_autoptr(Config) config = installation_config(installation->dir, error);
        if (!config)
            return fail_context(error, "nothing was stopped");
        say("Saving the sandboxes");
    }
    if (pidfd >= 0) {
        if (!terminate(pidfd, save ? SIGTERM : SIGQUIT, error))
            return false;
    } else if (save && unsaved && !save_orphans(installation, error)) {
        return false;
    }

    bool saved = installation_has(installation, SAVED_MARKER_FILE);
    if ((!saved && installation_has(installation, MANAGER_PROGRAM) &&
         !discard(installation, error)) ||
        !volume_await_release(installation, error))
        return false;
    return saved || !save ||
           manager_fail(installation, offset,
                        "Space has stopped, but could not save every sandbox's last writes", error);
}
