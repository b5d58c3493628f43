/*
 * A child is a copy of the single-threaded node manager, so it may allocate and report errors as
 * any code does. It gives up its rights in the stages that prepare() names.
 */
#include "nodemgr/spawn.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/keyctl.h>
#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "nodemgr/cgroup.h"
#include "nodemgr/file.h"

#define EXECUTE_TIMEOUT_MS 30000
#define JAIL_HOST_NAME "jail"

/* Small enough to cross a pipe in one piece. */
typedef struct {
    Status status;
    char message[240];
} Report;

typedef struct {
    const Spawn *spawn;
    int report, null, parent, folder;
} Child;

static const char *const inherited_variables[] = {"ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS"};

/* The kernel forgets this when the user changes. */
static bool die_with_parent(const Child *child, GError **error)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail_errno(error, "cannot follow the node manager");
    if (poll(&(struct pollfd){child->parent, POLLIN}, 1, 0) != 0)
        return fail(error, STATUS_UNAVAILABLE, "the node manager has gone");
    return true;
}

static bool enter_root(Child *child, GError **error)
{
    const Spawn *spawn = child->spawn;
    if (spawn->folder &&
        (child->folder = file_open(AT_FDCWD, spawn->folder, O_PATH | O_DIRECTORY, error)) < 0)
        return false;
    if (setns(spawn->root, CLONE_NEWNS) < 0 ||
        unshare(CLONE_NEWNS | (spawn->jailed ? CLONE_NEWIPC | CLONE_NEWUTS : 0)) < 0)
        return fail_errno(error, "cannot make its namespaces");
    if (!spawn->jailed)
        return chdir(SERVICE_DIR) == 0 || fail_errno(error, "cannot enter " SERVICE_DIR);

    if (mount("proc", "/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "subset=pid") <
        0)
        return fail_errno(error, "cannot mount /proc");
    if (sethostname(JAIL_HOST_NAME, strlen(JAIL_HOST_NAME)) < 0)
        return fail_errno(error, "cannot hide the host's name");
    return true;
}

static bool leave_session(const Spawn *spawn, GError **error)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    if (spawn->blocked_signal)
        sigaddset(&blocked, spawn->blocked_signal);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    signal(SIGPIPE, SIG_DFL);
    umask(077);

    if (setsid() < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return fail_errno(error, "cannot leave the session");
    /* Root's session keyring would stay usable under any user. Some hosts have no keyrings. */
    if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS &&
        errno != EPERM)
        return fail_errno(error, "cannot leave the session keyring");
    return true;
}

static bool become_user(uid_t user, GError **error)
{
    int capability = 0;
    while (prctl(PR_CAPBSET_DROP, capability) == 0)
        capability++;
    if (errno != EINVAL)
        return fail_errno(error, "cannot empty the bounding set");

    if (setgroups(0, NULL) < 0 || setresgid(user, user, user) < 0 ||
        setresuid(user, user, user) < 0)
        return fail_errno(error, "cannot become user %u", user);

    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capset, &header, none) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return fail_errno(error, "cannot drop capabilities");
    return true;
}

/* Takes `fd` out of the range that the program's descriptors will overwrite. */
static bool lift(int *fd, GError **error)
{
    if (*fd < 0 || *fd >= SPAWN_MAX_FDS)
        return true;
    int copy = fcntl(*fd, F_DUPFD_CLOEXEC, SPAWN_MAX_FDS);
    if (copy < 0)
        return fail_errno(error, "cannot copy a descriptor");
    *fd = copy;
    return true;
}

static bool arrange_descriptors(Child *child, GError **error)
{
    Spawn spawn = *child->spawn;
    if (!lift(&child->report, error) || !lift(&child->folder, error) || !lift(&child->null, error))
        return false;
    for (int i = 0; i < spawn.fd_count; i++)
        if (!lift(&spawn.fds[i], error))
            return false;
    for (int i = 0; i < spawn.fd_count; i++)
        if (dup2(spawn.fds[i] == SPAWN_DEV_NULL ? child->null : spawn.fds[i], i) < 0)
            return fail_errno(error, "cannot place descriptor %d", i);
    if (close_range((unsigned)spawn.fd_count, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail_errno(error, "cannot close the other descriptors");

    /* SO_PEERCRED names whoever called listen(). */
    if (spawn.listener && listen(spawn.listener, SOMAXCONN) < 0)
        return fail_errno(error, "cannot listen");
    return true;
}

/* No child outlives the node manager as root, so the next one can tell every survivor by its user.
 */
static bool prepare(Child *child, GError **error)
{
    const Spawn *spawn = child->spawn;
    return die_with_parent(child, error) && cgroup_join_legacy(spawn->cgroup, error) &&
           enter_root(child, error) && leave_session(spawn, error) &&
           become_user(spawn->user, error) && (spawn->jailed || die_with_parent(child, error)) &&
           arrange_descriptors(child, error);
}

static bool execute(const Child *child, GError **error)
{
    const Spawn *spawn = child->spawn;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add(builder, spawn->program);
    if (spawn->arguments)
        g_strv_builder_addv(builder, (const char **)spawn->arguments);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);

    g_auto(GStrv) environment = g_new0(char *, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(inherited_variables); i++) {
        const char *value = getenv(inherited_variables[i]);
        if (value)
            environment = g_environ_setenv(environment, inherited_variables[i], value, TRUE);
    }

    /* By folder and name: the file's own descriptor would give the process a number for a name. */
    execveat(child->folder, spawn->program, arguments, environment, 0);
    return fail_errno(error, "cannot execute it");
}

G_GNUC_NORETURN static void run_child(const SpawnBatch *batch, const Spawn *spawn)
{
    Child child = {spawn, batch->reports[1], batch->null, batch->parent, AT_FDCWD};
    GError *error = NULL;
    if (prepare(&child, &error))
        execute(&child, &error);

    Report report = {.status = error_status(error)};
    g_snprintf(report.message, sizeof report.message, "%s: %s", spawn->program, error->message);
    fd_write_all(child.report, BYTES(&report, sizeof report), NULL);
    _exit(EXIT_FAILURE);
}

bool spawn_batch_open(SpawnBatch *batch, GError **error)
{
    if (pipe2(batch->reports, O_CLOEXEC) < 0 || (batch->parent = pidfd_open(getpid(), 0)) < 0)
        return fail_errno(error, "cannot prepare to start a process");
    return (batch->null = file_open(AT_FDCWD, "/dev/null", O_RDWR, error)) >= 0;
}

void spawn_batch_clear(SpawnBatch *batch)
{
    fd_clear(&batch->reports[0]);
    fd_clear(&batch->reports[1]);
    fd_clear(&batch->null);
    fd_clear(&batch->parent);
}

pid_t spawn_start(SpawnBatch *batch, const Spawn *spawn, GError **error)
{
    auto_fd int cgroup = -1;
    if (!cgroup_open_unified(spawn->cgroup, &cgroup, error))
        return -1;
    struct clone_args arguments = {
        .flags = CLONE_CLEAR_SIGHAND | (spawn->jailed ? CLONE_NEWPID : 0) |
                 (cgroup >= 0 ? CLONE_INTO_CGROUP : 0),
        .exit_signal = SIGCHLD,
        .cgroup = cgroup >= 0 ? (uint64_t)cgroup : 0,
    };
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid == 0)
        run_child(batch, spawn);
    if (pid < 0)
        fail_errno(error, "cannot start a process for %s", spawn->program);
    return pid;
}

bool spawn_wait(SpawnBatch *batch, GError **error)
{
    fd_clear(&batch->reports[1]);
    struct pollfd reports = {batch->reports[0], POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&reports, 1, EXECUTE_TIMEOUT_MS)) <= 0)
        return fail(error, STATUS_TIMEOUT, "a process did not start in time");

    Report report;
    ssize_t size = read(reports.fd, &report, sizeof report);
    if (size < 0)
        return fail_errno(error, "cannot learn whether a process started");
    return size == 0 || fail(error, report.status, "%s", report.message);
}
