#include "nodemgr/service.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/log.h"
#include "nodemgr/cgroup.h"
#include "nodemgr/request.h"
#include "nodemgr/root.h"
#include "nodemgr/spawn.h"

/* A service that lived this long is restarted at once; after that each wait is twice the last. */
#define HEALTHY_MS 2000
#define FIRST_BACKOFF_MS 25
#define MAX_BACKOFF_MS 5000

#define SAVE_ATTEMPTS 3

typedef enum {
    GOAL_RUN,
    GOAL_SAVE,
    GOAL_STOP,
} Goal;

typedef struct {
    const char *program;
    unsigned user;
    int own_fd; /* the descriptor after SERVICE_FD_MANAGER */
    int blocked_signal;
    unsigned patience_ms; /* from the request to stop until SIGKILL */
    const char *const *arguments;

    Goal goal;
    pid_t pid; /* 0 while it does not run */
    int socket;
    Watch *watch;
    Timer *timer; /* restarts it, or kills it if it runs */
    gint64 started_at;
    unsigned backoff_ms;
} Service;

G_STATIC_ASSERT(CONTROL_FD_LISTENER == SERVICE_FD_MANAGER + 1);
G_STATIC_ASSERT(NODE_FD_BASE_IMAGE == SERVICE_FD_MANAGER + 1);

static Service control = {
    .program = PROGRAMS_DIR "/space-control",
    .user = USER_CONTROL,
    .own_fd = MANAGER_FD_LISTENER,
    .patience_ms = 10 * 1000,
    .socket = -1,
};

static Service node = {
    .program = PROGRAMS_DIR "/space-node",
    .user = USER_NODE,
    .own_fd = MANAGER_FD_BASE_IMAGE,
    .blocked_signal = NODE_SIGNAL_SAVE,
    .patience_ms = 3 * 60 * 1000,
    .socket = -1,
};

static Service *const services[] = {&node, &control};

static ServicePlan plan;
static int root;
static unsigned save_attempts;
static bool unsaved;

static void disconnect(Service *service)
{
    g_clear_pointer(&service->watch, watch_free);
    fd_clear(&service->socket);
}

static void on_request(int events, void *data)
{
    Service *service = data;
    if (!request_serve(service->socket, service->user))
        disconnect(service);
}

/* For one that has only just started, and so dies at once. */
static void end_child(pid_t pid)
{
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

static bool start(Service *service, GError **error)
{
    service->started_at = g_get_monotonic_time();
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "cannot make a socket for %s", service->program);
    auto_fd int ours = pair[0];
    auto_fd int theirs = pair[1];

    Spawn spawn = {
        .program = service->program,
        .arguments = service->arguments,
        .cgroup = SERVICES_CGROUP,
        .root = root,
        .user = layout_user(plan.slot, service->user),
        .fds = {SPAWN_DEV_NULL, SPAWN_DEV_NULL, STDERR_FILENO, theirs, service->own_fd},
        .fd_count = SERVICE_FD_MANAGER + 2,
        .blocked_signal = service->blocked_signal,
    };
    g_auto(SpawnBatch) batch = SPAWN_BATCH_INIT;
    pid_t pid = spawn_batch_open(&batch, error) ? spawn_start(&batch, &spawn, error) : -1;
    if (pid < 0)
        return false;
    if (!spawn_wait(&batch, error)) {
        end_child(pid);
        return false;
    }

    service->pid = pid;
    service->socket = g_steal_fd(&ours);
    service->watch = watch_new(service->socket, UV_READABLE, on_request, service);
    return true;
}

static bool start_or_warn(Service *service)
{
    g_autoptr(GError) error = NULL;
    if (!start(service, &error))
        log_warning("%s", error->message);
    return !error;
}

static void schedule_restart(Service *service)
{
    if (g_get_monotonic_time() - service->started_at >= HEALTHY_MS * G_TIME_SPAN_MILLISECOND)
        service->backoff_ms = 0;
    timer_start(service->timer, service->backoff_ms);
    service->backoff_ms = CLAMP(2 * service->backoff_ms, FIRST_BACKOFF_MS, MAX_BACKOFF_MS);
}

static void ask_to_stop(Service *service, int signal_number)
{
    timer_stop(service->timer);
    if (service->pid) {
        kill(service->pid, signal_number);
        timer_start(service->timer, service->patience_ms);
    }
}

static void attempt_save(void)
{
    while (save_attempts++ < SAVE_ATTEMPTS) {
        if (node.pid || start_or_warn(&node)) {
            ask_to_stop(&node, NODE_SIGNAL_SAVE);
            return;
        }
    }
    node.goal = GOAL_STOP;
}

static void report_if_stopped(void)
{
    if (node.goal == GOAL_STOP && !node.pid && !control.pid && plan.on_stopped) {
        Callback callback = plan.on_stopped;
        plan.on_stopped = NULL;
        callback(NULL);
    }
}

static void on_timer(void *data)
{
    Service *service = data;
    if (service->pid) {
        log_warning("%s did not stop in time", service->program);
        service->goal = GOAL_STOP;
        kill(service->pid, SIGKILL);
    } else if (service->goal == GOAL_RUN && !start_or_warn(service)) {
        schedule_restart(service);
    }
}

static void handle_exit(Service *service, int status)
{
    service->pid = 0;
    disconnect(service);
    timer_stop(service->timer);

    bool succeeded = WIFEXITED(status) && WEXITSTATUS(status) == 0;
    if (service->goal == GOAL_SAVE && succeeded) {
        unsaved = false;
        service->goal = GOAL_STOP;
    }
    if (service->goal == GOAL_STOP) {
        report_if_stopped();
        return;
    }

    if (WIFEXITED(status))
        log_warning("%s exited with status %d", service->program, WEXITSTATUS(status));
    else
        log_warning("%s died of signal %d", service->program, WTERMSIG(status));
    if (service->goal == GOAL_RUN) {
        schedule_restart(service);
    } else {
        attempt_save();
        report_if_stopped();
    }
}

/* Members of jails need only be reaped: the node learns of their end through its pidfds. */
static void reap(void *data)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (size_t i = 0; i < G_N_ELEMENTS(services); i++)
            if (services[i]->pid == pid)
                handle_exit(services[i], status);
}

static void stop_control(void)
{
    if (control.goal == GOAL_STOP)
        return;
    control.goal = GOAL_STOP;
    ask_to_stop(&control, SIGTERM);
}

bool services_prepare(const ServicePlan *given, GError **error)
{
    plan = *given;
    node.arguments = plan.node_arguments;
    for (size_t i = 0; i < G_N_ELEMENTS(services); i++)
        services[i]->timer = timer_new(on_timer, services[i]);
    loop_on_signal(SIGCHLD, reap, NULL);

    return (root = root_for_services(error)) >= 0 && cgroup_create(SERVICES_CGROUP, error) &&
           cgroup_favour(SERVICES_CGROUP, error);
}

bool services_run(GError **error)
{
    if (!start(&node, error))
        return false;
    if (start(&control, error))
        return true;
    end_child(node.pid);
    return false;
}

void services_save(void)
{
    if (node.goal != GOAL_RUN)
        return;
    stop_control();
    unsaved = true;
    node.goal = GOAL_SAVE;
    attempt_save();
    report_if_stopped();
}

void services_discard(void)
{
    stop_control();
    node.goal = GOAL_STOP;
    ask_to_stop(&node, SIGKILL);
    report_if_stopped();
}

bool services_failed_to_save(void)
{
    return unsaved;
}
