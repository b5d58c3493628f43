/*
 * The child borrows the daemon's memory and descriptor table until it executes its program, so
 * starting it costs the same however much the daemon holds. In return it makes only bare system
 * calls, while its parent thread waits.
 *
 * It has little to undo. The daemon ignores no signal, and has no oom_score_adj: the workload
 * runs out of memory before the machine does.
 */
#include "guest/spawn.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/close_range.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <termios.h>

#include "guest/cgroup.h"
#include "guest/kernel.h"
#include "guest/resource.h"
#include "guest/systemd.h"
#include "guest/table.h"
#include "guest/trust.h"

/* Clients ask for bash whatever the image has. */
#define CLIENTS_SHELL "/bin/bash"
#define FALLBACK_SHELL "/bin/sh"
#define CHILD_STACK_SIZE (32 * KIB)
#define STREAM_COUNT 3

typedef enum {
    STEP_PREPARE,
    STEP_DIRECTORY,
    STEP_EXECUTE,
} Step;

typedef struct {
    Account account;
    Buffer groups, variables;
    char *directory;
    bool directory_optional, terminal;
    const char **arguments, **environment;
    const char *search_path;
    int streams[STREAM_COUNT];

    /* Set by the child. */
    Step step;
    int error;
} Child;

static int daemon_pidfd, null_fd;

void spawn_init(void)
{
    daemon_pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (daemon_pidfd < 0)
        die("cannot open the daemon's pidfd");
    null_fd = kernel_open(AT_FDCWD, "/dev/null", O_RDONLY);
}

/* Takes a table of its own with only the lowest descriptors, and fetches the three it needs. */
static bool take_streams(const Child *child)
{
    if (close_range((unsigned)daemon_pidfd + 1, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        return false;
    for (int i = 0; i < STREAM_COUNT; i++)
        if (dup2((int)syscall(SYS_pidfd_getfd, daemon_pidfd, child->streams[i], 0), i) < 0)
            return false;
    return setsid() >= 0 && (!child->terminal || ioctl(STDIN_FILENO, TIOCSCTTY, 0) == 0);
}

/* The C library's versions would change every thread of the daemon too. */
static bool become_user(const Child *child)
{
    Bytes groups = buffer_bytes(&child->groups);
    return syscall(SYS_setgroups, groups.size / sizeof(gid_t), groups.data) == 0 &&
           syscall(SYS_setgid, child->account.gid) == 0 &&
           syscall(SYS_setuid, child->account.uid) == 0;
}

static void execute_file(const Child *child, const char *path)
{
    execve(path, (char *const *)child->arguments, (char *const *)child->environment);
}

/* Returns only if it fails, with errno set. */
static void execute(Child *child)
{
    const char *program = child->arguments[0];
    if (strchr(program, '/')) {
        execute_file(child, program);
        if (errno == ENOENT && strcmp(program, CLIENTS_SHELL) == 0) {
            child->arguments[0] = FALLBACK_SHELL;
            execute_file(child, child->arguments[0]);
        }
        return;
    }

    int error = ENOENT;
    for (const char *folder = child->search_path; *folder;) {
        char path[PATH_MAX];
        size_t length = strcspn(folder, ":");
        if (length > 0 && length + strlen(program) + 2 <= sizeof path) {
            stpcpy(stpcpy(mempcpy(path, folder, length), "/"), program);
            execute_file(child, path);
            if (errno != ENOENT && errno != ENOTDIR)
                error = errno;
        }
        folder += length + (folder[length] == ':');
    }
    errno = error;
}

static _Noreturn void run_child(Child *child)
{
    sigset_t none;
    sigemptyset(&none);
    if (take_streams(child) && become_user(child) && sigprocmask(SIG_SETMASK, &none, NULL) == 0) {
        child->step = STEP_DIRECTORY;
        if (chdir(child->directory) == 0 || child->directory_optional) {
            child->step = STEP_EXECUTE;
            execute(child);
        }
    }
    child->error = errno;
    _exit(127);
}

/* Returns 0 or an error number. The C library has no wrapper for clone3. */
static int clone_child(Child *child, Cgroup cgroup, Spawned *spawned)
{
    _Alignas(16) char stack[CHILD_STACK_SIZE];
    struct clone_args arguments = {
        .flags = CLONE_VM | CLONE_VFORK | CLONE_FILES | CLONE_INTO_CGROUP | CLONE_PARENT_SETTID,
        .parent_tid = (uintptr_t)&spawned->pid,
        .exit_signal = SIGCHLD,
        .stack = (uintptr_t)stack,
        .stack_size = sizeof stack,
        .cgroup = (uint64_t)cgroup_descriptor(cgroup),
    };
    long result = SYS_clone3;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %%rdx, %%rdi\n"
                     "call *%%rbx\n"
                     "1:"
                     : "+a"(result)
                     : "D"(&arguments), "S"(sizeof arguments), "d"(child), "b"(run_child)
                     : "rcx", "r11", "cc", "memory");
    return result < 0 ? (int)-result : 0;
}

static void add_variable(Buffer *variables, const char *prefix, const char *value)
{
    buffer_append(variables, bytes_of_text(prefix));
    text_list_add(variables, value);
}

static const char **vector_for(TextList list)
{
    return allocated(calloc(text_list_count(list) + 1, sizeof(char *)));
}

/* Of two variables with one name, the later wins. */
static void build_environment(Child *child, const GuestStart *request, const Defaults *defaults)
{
    Buffer *variables = &child->variables;
    add_variable(variables, "PATH=", GUEST_DEFAULT_PATH);
    add_variable(variables, "HOME=", child->account.home);
    add_variable(variables, "USER=", child->account.name);
    add_variable(variables, "LOGNAME=", child->account.name);
    add_variable(variables, "SHELL=", child->account.shell);
    add_variable(variables, "LANG=", "C.UTF-8");
    if (child->terminal)
        add_variable(variables, "TERM=", "xterm-256color");
    trust_prepare(defaults->authorities, variables);
    buffer_append(variables, BYTES(defaults->environment.data, defaults->environment.size));
    buffer_append(variables, BYTES(request->environment.data, request->environment.size));

    Table places = {0};
    const char **end = child->environment = vector_for(text_list_of(variables));
    TEXT_LIST_FOREACH (variable, text_list_of(variables)) {
        uint64_t key = table_key_of(BYTES(variable, strcspn(variable, "=")));
        const char **place = table_get(&places, key);
        if (!place)
            table_set(&places, key, place = end++);
        *place = variable;
        if (strncmp(variable, "PATH=", strlen("PATH=")) == 0)
            child->search_path = variable + strlen("PATH=");
    }
    table_clear(&places);
}

bool spawn_resize_terminal(int master, uint32_t columns, uint32_t rows, Failure *failure)
{
    if (columns > USHRT_MAX || rows > USHRT_MAX)
        return failure_set(failure, STATUS_INVALID, "a terminal cannot be %u by %u", columns, rows);
    struct winsize size = {.ws_row = (unsigned short)rows, .ws_col = (unsigned short)columns};
    return ioctl(master, TIOCSWINSZ, &size) == 0 ||
           failure_from_errno(failure, "cannot resize the terminal");
}

static bool open_terminal(Child *child, const GuestStart *request, Spawned *spawned,
                          Failure *failure)
{
    int master = spawned->output = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0 ||
        (spawned->input = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return failure_from_errno(failure, "cannot open a terminal");

    int slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    for (int i = 0; i < STREAM_COUNT; i++)
        child->streams[i] = slave;
    struct termios modes;
    if (slave < 0 || fchown(slave, child->account.uid, (gid_t)-1) < 0 ||
        tcgetattr(slave, &modes) < 0)
        return failure_from_errno(failure, "cannot set up a terminal");
    modes.c_iflag |= IUTF8;
    tcsetattr(slave, TCSANOW, &modes);
    return spawn_resize_terminal(master, request->columns, request->rows, failure);
}

/* The pipe belongs to the user, who could not otherwise open it again as /dev/stdout. */
static bool open_pipe(Child *child, int stream, int *own_end, Failure *failure)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return failure_from_errno(failure, "cannot make a pipe");
    child->streams[stream] = ends[stream != STDIN_FILENO];
    *own_end = ends[stream == STDIN_FILENO];
    if (fcntl(*own_end, F_SETFL, O_NONBLOCK) < 0 ||
        fchown(*own_end, child->account.uid, child->account.gid) < 0)
        return failure_from_errno(failure, "cannot set up a pipe");
    return true;
}

static bool open_streams(Child *child, const GuestStart *request, Spawned *spawned,
                         Failure *failure)
{
    if (child->terminal)
        return open_terminal(child, request, spawned, failure);
    return (!request->input || open_pipe(child, STDIN_FILENO, &spawned->input, failure)) &&
           open_pipe(child, STDOUT_FILENO, &spawned->output, failure) &&
           open_pipe(child, STDERR_FILENO, &spawned->error, failure);
}

static bool explain(const Child *child, const char *program, Failure *failure)
{
    errno = child->error;
    if (child->step == STEP_PREPARE)
        return failure_from_errno(failure, "cannot start a process");
    if (child->step == STEP_EXECUTE && errno == ENOENT && strcmp(program, CLIENTS_SHELL) == 0)
        failure_set(failure, STATUS_INVALID,
                    "cannot run a command: the image has no shell, neither " CLIENTS_SHELL
                    " nor " FALLBACK_SHELL);
    else if (child->step == STEP_EXECUTE)
        failure_from_errno(failure, "cannot run '%s'", program);
    else if (errno == ENOENT)
        failure_set(failure, STATUS_INVALID, "cwd '%s' does not exist", child->directory);
    else
        failure_from_errno(failure, "cannot enter cwd '%s'", child->directory);
    /* To a client, "not found" would mean the process or the sandbox. */
    if (failure->status == STATUS_NOT_FOUND || failure->status == STATUS_FORBIDDEN)
        failure->status = STATUS_INVALID;
    return false;
}

static bool launch(Child *child, const GuestStart *request, const Defaults *defaults,
                   Spawned *spawned, Failure *failure)
{
    if (!defaults_locate(defaults, request->user, request->directory, &child->account,
                         &child->directory, failure) ||
        !open_streams(child, request, spawned, failure))
        return false;
    account_groups(&child->account, &child->groups);
    build_environment(child, request, defaults);
    const char **end = child->arguments = vector_for(request->arguments);
    TEXT_LIST_FOREACH (argument, request->arguments)
        *end++ = argument;

    int error = clone_child(child, defaults->rehearsal ? CGROUP_REHEARSAL : CGROUP_MAIN, spawned);
    if (error == EAGAIN && !defaults->rehearsal)
        error = clone_child(child, CGROUP_RESCUE, spawned);
    if (error == EAGAIN)
        return failure_set(failure, STATUS_EXHAUSTED, "the sandbox has too many processes");
    if (error)
        child->error = error;
    return !child->error || explain(child, request->arguments.data, failure);
}

static void child_clear(Child *child)
{
    for (int i = 0; i < (child->terminal ? 1 : STREAM_COUNT); i++)
        if (child->streams[i] != null_fd)
            descriptor_close(&child->streams[i]);
    account_clear(&child->account);
    buffer_clear(&child->groups);
    buffer_clear(&child->variables);
    free(child->directory);
    free(child->arguments);
    free(child->environment);
}

bool spawn(const GuestStart *request, const Defaults *defaults, Spawned *spawned, Failure *failure)
{
    Child child = {
        /* An account may have no home, and its commands should still run. */
        .directory_optional = !*request->directory && !*defaults->directory,
        .terminal = request->columns > 0 || request->rows > 0,
        .streams = {null_fd, -1, -1},
    };
    spawned->input = spawned->output = spawned->error = -1;
    if (!defaults->rehearsal)
        systemd_await();
    bool started = launch(&child, request, defaults, spawned, failure);
    child_clear(&child);
    if (!started) {
        descriptor_close(&spawned->input);
        descriptor_close(&spawned->output);
        descriptor_close(&spawned->error);
    }
    return started;
}
