/*
 * space-nodemgr, the only process of Space that runs as root. It has one thread and keeps no
 * files. Jails outlive it, and the next one finds them. base/layout.h has its commands.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/config.h"
#include "base/error.h"
#include "base/layout.h"
#include "base/log.h"
#include "nodemgr/cgroup.h"
#include "nodemgr/file.h"
#include "nodemgr/launch.h"
#include "nodemgr/request.h"
#include "nodemgr/root.h"
#include "nodemgr/service.h"
#include "nodemgr/volume.h"

#define MAX_OPEN_FILES (1024 * 1024)

#define MAX_LOG_BYTES ((off_t)(16 * MIB))
#define LOG_CHECK_INTERVAL_MS 2000

#define CLEAR_INTERVAL_MS 5
#define CLEAR_TIMEOUT_SECONDS 60

typedef struct {
    const char *name;
    bool (*begin)(GError **error);
    int argument_count;
    int last_fd; /* of those that it inherits */
} Command;

static unsigned slot;
static char **node_arguments; /* RUNTIME_ID IMAGE_ID kvm|tcg */
static Timer *log_timer, *clear_timer;
static gint64 clear_deadline;
static GError *clear_error;

/* Every process appends to the same open file, so it is cut in place rather than renamed. */
static bool rotate_log(off_t size, GError **error)
{
    auto_fd int log = file_open(AT_FDCWD, "/proc/self/fd/2", O_RDONLY, error);
    auto_fd int copy =
        log < 0 ? -1 : file_open(AT_FDCWD, LOG_FILE ".1", O_WRONLY | O_CREAT | O_TRUNC, error);
    off_t offset = MAX(0, size - 2 * MAX_LOG_BYTES);
    bool copied = copy >= 0 && (sendfile(copy, log, &offset, 2 * MAX_LOG_BYTES) >= 0 ||
                                fail_errno(error, "cannot copy the log"));
    /* Even without a copy: a full disk is when this matters most. */
    if (ftruncate(STDERR_FILENO, 0) < 0 && copied)
        return fail_errno(error, "cannot empty the log");
    return copied;
}

static void bound_log(void *data)
{
    g_autoptr(GError) error = NULL;
    struct stat status;
    if (fstat(STDERR_FILENO, &status) == 0 && S_ISREG(status.st_mode) &&
        status.st_size > MAX_LOG_BYTES && !rotate_log(status.st_size, &error))
        log_warning("%s", error->message);
    timer_start(log_timer, LOG_CHECK_INTERVAL_MS);
}

static void stop_when_clear(void *data)
{
    g_clear_error(&clear_error);
    bool clear = (jail_none_left() || fail(&clear_error, STATUS_TIMEOUT, "a jail does not die")) &&
                 cgroup_remove(SERVICES_CGROUP, &clear_error) && cgroup_finish(&clear_error);
    if (clear || g_get_monotonic_time() > clear_deadline)
        loop_stop();
    else
        timer_start(clear_timer, CLEAR_INTERVAL_MS);
}

static void clear_away(void *data)
{
    jail_destroy_all();
    clear_deadline = g_get_monotonic_time() + CLEAR_TIMEOUT_SECONDS * G_TIME_SPAN_SECOND;
    timer_start(clear_timer, 0);
}

static void on_save_signal(void *data)
{
    services_save();
}

static void on_discard_signal(void *data)
{
    services_discard();
}

/* Going past the hard limit takes a capability that some containers withhold. */
static void raise_file_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, MAX_OPEN_FILES);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){MAX_OPEN_FILES, MAX_OPEN_FILES}) < 0)
        setrlimit(RLIMIT_NOFILE, &limit);
}

static bool prepare_for_services(GError **error)
{
    const char *accelerator = node_arguments[2];
    bool kvm = g_str_equal(accelerator, "kvm");
    if (!kvm && !g_str_equal(accelerator, "tcg"))
        return fail(error, STATUS_INVALID, "the accelerator is kvm or tcg, not %s", accelerator);

    loop_on_signal(SIGTERM, on_save_signal, NULL);
    loop_on_signal(SIGINT, on_save_signal, NULL);
    loop_on_signal(SIGQUIT, on_discard_signal, NULL);
    raise_file_limit();
    log_timer = timer_new(bound_log, NULL);
    bound_log(NULL);

    ServicePlan plan = {slot, (const char *const *)node_arguments, clear_away};
    return root_leave_host(error) && volume_mount(layout_user(slot, USER_NODE), error) &&
           launch_prepare(kvm, error) && services_prepare(&plan, error);
}

static bool begin_run(GError **error)
{
    g_autoptr(Config) config = config_load(CONFIG_FILE, error);
    if (!config)
        return false;
    request_set_certificate(config->certificate, config->private_key);
    return prepare_for_services(error) && services_run(error);
}

static bool begin_save(GError **error)
{
    if (!prepare_for_services(error))
        return false;
    services_save();
    return true;
}

static bool begin_discard(GError **error)
{
    clear_away(NULL);
    return true;
}

static const Command commands[] = {
    {"run", begin_run, 7, MANAGER_FD_LISTENER},
    {"save", begin_save, 7, MANAGER_FD_BASE_IMAGE},
    {"discard", begin_discard, 4, STDERR_FILENO},
};

/* The lock lasts until this process ends, however it does. Children do not inherit it. */
static bool take_lock(GError **error)
{
    int fd = file_open(AT_FDCWD, MANAGER_LOCK_FILE, O_RDWR | O_CREAT, error);
    if (fd < 0)
        return false;
    if (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
        return true;
    if (errno == EAGAIN || errno == EACCES)
        return fail(error, STATUS_CONFLICT, "a node manager already runs in this folder");
    return fail_errno(error, "cannot lock " MANAGER_LOCK_FILE);
}

static const Command *parse_command(int argc, char **argv, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        guint64 number;
        if (argc != commands[i].argument_count || !g_str_equal(argv[1], commands[i].name) ||
            !g_ascii_string_to_unsigned(argv[3], 10, 0, SLOT_COUNT - 1, &number, NULL))
            continue;
        slot = (unsigned)number;
        node_arguments = argv + 4;
        return &commands[i];
    }
    fail(error, STATUS_INVALID, "this program is started by `space up` and `space down`");
    return NULL;
}

static bool enter_installation(const Command *command, const char *folder, GError **error)
{
    if (geteuid() != 0)
        return fail(error, STATUS_FORBIDDEN, "the node manager must run as root");
    for (int fd = 0; fd <= command->last_fd; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            return fail(error, STATUS_INVALID, "descriptor %d is not open", fd);
    if (chdir(folder) < 0)
        return fail_errno(error, "cannot enter %s", folder);
    umask(022);
    return take_lock(error);
}

static bool manage(const Command *command, GError **error)
{
    loop_init();
    clear_timer = timer_new(stop_when_clear, NULL);
    if (!cgroup_start(slot, error))
        return false;
    jail_adopt_all(slot);
    if (!command->begin(error)) {
        /* Any jails stay for the next attempt, and their cgroups with them. */
        cgroup_remove(SERVICES_CGROUP, NULL);
        cgroup_finish(NULL);
        return false;
    }

    loop_run();
    if (clear_error) {
        g_propagate_error(error, g_steal_pointer(&clear_error));
        return false;
    }
    if (services_failed_to_save())
        return fail(error, STATUS_INTERNAL, "the node did not save its sandboxes");
    if (command->begin == begin_discard)
        return true;
    /* `space down` is not this process's parent, and cannot see how it exits. */
    auto_fd int marker = file_open(AT_FDCWD, SAVED_MARKER_FILE, O_WRONLY | O_CREAT, error);
    return marker >= 0;
}

int main(int argc, char **argv)
{
    log_start("nodemgr");
    g_autoptr(GError) error = NULL;
    const Command *command = parse_command(argc, argv, &error);
    bool done = command && enter_installation(command, argv[2], &error) && manage(command, &error);

    /* While the lock is held, since whoever waits for it may then remove the volume's file. */
    root_release_all();
    volume_unmount();
    return done ? EXIT_SUCCESS : log_fatal(error);
}
