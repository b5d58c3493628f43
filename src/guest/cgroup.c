#include "guest/cgroup.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/journal.h"
#include "guest/kernel.h"
#include "guest/loop.h"

#define MOUNT_POINT "/sys/fs/cgroup"
/* systemd takes the cgroup above one of this name for the top of its own. */
#define INIT_CGROUP "workload/init.scope"
#define MEMORY_RESERVE (24 * MIB)
#define RESCUE_PROCESSES "64"
#define FREEZE_LIMIT_MS 10000
/* The kernel spaces its notifications 10 ms apart, so look in between too. */
#define FREEZE_CHECK_MS 1

static struct {
    const char *path;
    int folder, freezer;
} cgroups[] = {
    [CGROUP_WORKLOAD] = {"workload"},
    [CGROUP_MAIN] = {"workload/main"},
    [CGROUP_RESCUE] = {"workload/rescue"},
    [CGROUP_REHEARSAL] = {"rehearsal"},
};

static int top, process_limit_fd, events_fd, cpu_fd, rehearsers_fd;
static uint32_t process_limit;

static uint64_t workload_memory(void)
{
    char text[256];
    auto_close int fd = kernel_open(AT_FDCWD, "/proc/meminfo", O_RDONLY);
    uint64_t available = KIB * kernel_number(kernel_read(fd, text, sizeof text), "MemAvailable:");
    /* The kernel's own needs grow with the memory. */
    uint64_t reserve = MEMORY_RESERVE + available / 100;
    return available > 2 * reserve ? available - reserve : available / 2;
}

/* A namespace has its top where its maker is. The daemon goes on to hold the real top open. */
static void show_only_workload(int workload)
{
    kernel_set(workload, "cgroup.procs", "0");
    if (unshare(CLONE_NEWCGROUP) < 0 || umount2(MOUNT_POINT, MNT_DETACH) < 0 ||
        mount("cgroup2", MOUNT_POINT, "cgroup2", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        die("cannot make the workload's cgroup namespace");
    kernel_set(top, "cgroup.procs", "0");
}

void cgroup_create(bool all_controllers)
{
    top = kernel_open(AT_FDCWD, MOUNT_POINT, O_DIRECTORY);
    /* Without "cpu" the kernel shares time by session, so a fork bomb gets one command's share. */
    kernel_set(top, "cgroup.subtree_control",
               all_controllers ? "+memory +pids +cpu +cpuset +io" : "+memory +pids");
    for (size_t i = 0; i < COUNT_OF(cgroups); i++)
        mkdirat(top, cgroups[i].path, 0755);

    auto_close int workload = kernel_open(top, cgroups[CGROUP_WORKLOAD].path, O_DIRECTORY);
    show_only_workload(workload);
    kernel_set(workload, "cgroup.subtree_control", "+pids");
    kernel_set(workload, "memory.max", NUMBER_TEXT(workload_memory()));
    kernel_set(workload, "cgroup.freeze", "1");
}

void cgroup_adopt_init(void)
{
    mkdirat(top, INIT_CGROUP, 0755);
    kernel_set(top, INIT_CGROUP "/cgroup.procs", "1");
}

void cgroup_init(void)
{
    for (size_t i = 0; i < COUNT_OF(cgroups); i++) {
        cgroups[i].folder = kernel_open(top, cgroups[i].path, O_DIRECTORY);
        cgroups[i].freezer = kernel_open(cgroups[i].folder, "cgroup.freeze", O_WRONLY);
    }

    int workload = cgroups[CGROUP_WORKLOAD].folder;
    kernel_set(cgroups[CGROUP_RESCUE].folder, "pids.max", RESCUE_PROCESSES);
    process_limit_fd = kernel_open(cgroups[CGROUP_MAIN].folder, "pids.max", O_WRONLY);
    events_fd = kernel_open(workload, "cgroup.events", O_RDONLY);
    cpu_fd = kernel_open(workload, "cpu.stat", O_RDONLY);
    rehearsers_fd = kernel_open(cgroups[CGROUP_REHEARSAL].folder, "cgroup.procs", O_RDONLY);
}

int cgroup_descriptor(Cgroup cgroup)
{
    return cgroups[cgroup].folder;
}

bool cgroup_limit_processes(uint32_t limit, Failure *failure)
{
    if (limit == process_limit)
        return true;
    if (!kernel_write(process_limit_fd, limit ? NUMBER_TEXT(limit) : "max"))
        return failure_from_errno(failure, "cannot limit the processes to %u", limit);
    process_limit = limit;
    return true;
}

bool cgroup_set_frozen(Cgroup cgroup, bool frozen, Failure *failure)
{
    return kernel_write(cgroups[cgroup].freezer, frozen ? "1" : "0") ||
           failure_from_errno(failure, "cannot %s the processes", frozen ? "freeze" : "thaw");
}

bool cgroup_wait_frozen(bool (*excused)(void), Failure *failure)
{
    char text[64];
    uint64_t deadline = loop_now() + FREEZE_LIMIT_MS;
    while (!kernel_number(kernel_read(events_fd, text, sizeof text), "frozen")) {
        if (loop_now() > deadline)
            return failure_set(failure, STATUS_TIMEOUT,
                               "a process is stuck in the kernel, and did not freeze within %d s",
                               FREEZE_LIMIT_MS / 1000);
        poll(&(struct pollfd){events_fd, POLLPRI}, 1, FREEZE_CHECK_MS);
        if (excused())
            break;
    }
    return true;
}

void cgroup_end_rehearsal(void)
{
    char text[4 * KIB];
    const char *line = kernel_read(rehearsers_fd, text, sizeof text);
    for (const char *end; (end = strchr(line, '\n')); line = end + 1)
        kill((pid_t)strtol(line, NULL, 10), SIGKILL);
}

uint64_t cgroup_cpu_us(void)
{
    char text[64];
    return kernel_number(kernel_read(cpu_fd, text, sizeof text), "usage_usec");
}
