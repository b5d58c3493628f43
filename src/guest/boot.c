#include "guest/boot.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "guest/disk.h"
#include "guest/failure.h"
#include "guest/kernel.h"
#include "guest/modules.h"
#include "guest/resource.h"
#include "wire/guest.h"

#define ROOT_DISK "/dev/vda"
#define NEW_ROOT "/root"
#define PORTS "/sys/class/virtio-ports/"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

typedef struct {
    const char *type, *path;
    unsigned long flags;
    const char *options;
} Mount;

static const Mount devices = {"devtmpfs", "/dev", MS_NOSUID, "mode=755"};

static const Mount mounts[] = {
    {"proc", "/proc", INERT},
    {"sysfs", "/sys", INERT},
    {"cgroup2", "/sys/fs/cgroup", INERT},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"mqueue", "/dev/mqueue", INERT},
    {"tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777"},
    {"tmpfs", "/run", MS_NOSUID | MS_NODEV, "mode=755,size=20%"},
};

static const struct {
    const char *path, *target;
} links[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

static const char *const shared_folders[] = {"/tmp", "/run/lock"};

static const struct {
    const char *path, *value;
} settings[] = {
    {"/proc/sys/fs/file-max", "2097152"},
    {"/proc/sys/fs/epoll/max_user_watches", "1048576"},
    {"/proc/sys/fs/inotify/max_queued_events", "65536"},
    {"/proc/sys/fs/inotify/max_user_instances", "8192"},
    {"/proc/sys/fs/inotify/max_user_watches", "1048576"},
    {"/proc/sys/net/ipv4/ping_group_range", "0 2147483647"},
    /* The workload's cgroup is the limit. These two leave room for the daemon above it. */
    {"/proc/sys/kernel/pid_max", "4194304"},
    {"/proc/sys/kernel/threads-max", "1048576"},
    {"/proc/sys/kernel/sched_autogroup_enabled", "1"},
    {"/proc/sys/vm/oom_dump_tasks", "0"},
    /* Huge pages swell each snapshot, and the kernel sets much memory aside for them. */
    {"/sys/kernel/mm/transparent_hugepage/enabled", "never"},
};

static const struct {
    int resource;
    struct rlimit limit;
} limits[] = {
    {RLIMIT_NOFILE, {65536, 1048576}},
    {RLIMIT_NPROC, {RLIM_INFINITY, RLIM_INFINITY}},
    {RLIMIT_SIGPENDING, {65536, 65536}},
};

static void mount_one(const Mount *entry)
{
    mkdir(entry->path, 0755);
    if (mount(entry->type, entry->path, entry->type, entry->flags, entry->options) < 0)
        die("cannot mount %s", entry->path);
}

static int mount_root(void)
{
    return mount(ROOT_DISK, NEW_ROOT, "ext4", MS_NOATIME, "discard,noinit_itable");
}

static void switch_root(void)
{
    mkdir(NEW_ROOT, 0755);
    kernel_wait(mount_root, "mount " ROOT_DISK);
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
        die("cannot switch to the root disk");
}

static void furnish(void)
{
    mount_one(&devices);
    for (size_t i = 0; i < COUNT_OF(mounts); i++)
        mount_one(&mounts[i]);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        if (symlink(links[i].target, links[i].path) < 0)
            die("cannot make %s", links[i].path);
    for (size_t i = 0; i < COUNT_OF(shared_folders); i++)
        if (mkdir(shared_folders[i], 0) == 0)
            chmod(shared_folders[i], 01777);
    /* The kernel itself opens null, zero, full, tty, ptmx and the random devices to all. */
    chmod("/dev/fuse", 0666);
}

static void tune(void)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        kernel_set(AT_FDCWD, settings[i].path, settings[i].value);
    for (size_t i = 0; i < COUNT_OF(limits); i++)
        if (setrlimit(limits[i].resource, &limits[i].limit) < 0)
            die("cannot set limit %d", limits[i].resource);
}

static int open_port(void)
{
    char device[PATH_MAX] = "";
    glob_t found = {0};
    glob(PORTS "*/name", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char name[64];
        const char *port = found.gl_pathv[i] + strlen(PORTS);
        auto_close int fd = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        if (strcmp(kernel_read(fd, name, sizeof name), GUEST_PORT_NAME "\n") == 0)
            snprintf(device, sizeof device, "/dev/%.*s", (int)strcspn(port, "/"), port);
    }
    globfree(&found);
    return open(device, O_RDWR | O_NONBLOCK | O_CLOEXEC);
}

int boot_system(void)
{
    umask(022);
    mount_one(&devices);
    auto_close int modules = modules_start();
    switch_root();
    furnish();
    modules_offer(modules);
    disk_grow(ROOT_DISK);
    tune();
    return kernel_wait(open_port, "open the port " GUEST_PORT_NAME);
}
