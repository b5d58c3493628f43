#include "nodemgr/member.h"

#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "base/error.h"
#include "nodemgr/file.h"
#include "nodemgr/network.h"

/* In /proc/PID/stat, counted from 1. */
#define STAT_FIELD_NAME 2
#define STAT_FIELD_START 22

static const char *const member_names[] = {
    [JAIL_VMM] = "VMM",
    [JAIL_BRIDGE] = "bridge",
};

static const char *const memory_files[] = {
    [MEMORY_FD_MAPS] = "maps",
    [MEMORY_FD_PAGEMAP] = "pagemap",
    [MEMORY_FD_MEM] = "mem",
};

/* /proc/PID. The descriptor stays with this process, even if its pid goes to another. */
static int open_process(pid_t pid, uid_t *user, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d", pid);
    auto_fd int folder = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, error);
    if (folder < 0)
        return -1;
    struct stat status;
    if (fstat(folder, &status) < 0) {
        fail_errno(error, "cannot examine %s", path);
        return -1;
    }
    *user = status.st_uid;
    return g_steal_fd(&folder);
}

static int open_member(const Member *member, GError **error)
{
    uid_t user;
    auto_fd int folder = open_process(member->pid, &user, error);
    if (folder >= 0 && user != member->user) {
        fail(error, STATUS_NOT_FOUND, "process %d is now another's", member->pid);
        return -1;
    }
    return g_steal_fd(&folder);
}

bool member_recognise(pid_t pid, uid_t *user)
{
    auto_fd int folder = open_process(pid, user, NULL);
    char status[4096];
    return folder >= 0 && file_get(folder, "status", status, sizeof status, NULL) &&
           g_regex_match_simple("^NSpid:(\t\\d+)+\t1$", status, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

void member_kill(const Member *member)
{
    auto_fd int folder = open_member(member, NULL);
    if (folder >= 0)
        pidfd_send_signal(folder, SIGKILL, NULL, 0);
}

bool member_enter_network(const Member *member, GError **error)
{
    auto_fd int folder = open_member(member, error);
    auto_fd int network = folder < 0 ? -1 : file_open(folder, "ns/net", O_RDONLY, error);
    return network >= 0 && (setns(network, CLONE_NEWNET) == 0 ||
                            fail_errno(error, "cannot enter the jail's network"));
}

static bool read_start_ticks(int folder, uint64_t *ticks, GError **error)
{
    char text[1024];
    if (!file_get(folder, "stat", text, sizeof text, error))
        return false;
    /* The process chooses its name, which may hold spaces and brackets. */
    const char *field = strrchr(text, ')');
    for (int i = STAT_FIELD_NAME; field && i < STAT_FIELD_START; i++)
        field = strchr(field + 1, ' ');
    if (!field)
        return fail(error, STATUS_INTERNAL, "the kernel gave no start time");
    *ticks = strtoull(field, NULL, 10);
    return true;
}

static bool read_socket_inode(int folder, int fd, uint64_t *inode, GError **error)
{
    g_autofree char *path = g_strdup_printf("fd/%d", fd);
    struct stat status;
    if (fstatat(folder, path, &status, 0) < 0 || !S_ISSOCK(status.st_mode))
        return fail(error, STATUS_NOT_FOUND, "it does not hold the channel");
    *inode = status.st_ino;
    return true;
}

static bool inspect(const Member *member, JailMember role, JailFacts *facts, FdList *pidfds,
                    GError **error)
{
    /* First, so that whatever is read afterwards shows that the pid was still this member's. */
    int pidfd = member->pid ? pidfd_open(member->pid, 0) : -1;
    if (pidfd < 0)
        return member->pid ? fail_errno(error, "cannot find it")
                           : fail(error, STATUS_NOT_FOUND, "it has exited");
    pidfds->fds[pidfds->count++] = pidfd;

    auto_fd int folder = open_member(member, error);
    if (folder < 0)
        return false;
    struct stat program;
    if (fstatat(folder, "exe", &program, 0) < 0)
        return fail(error, STATUS_NOT_FOUND, "it has exited");
    ProcessFacts *process = &facts->members[role];
    *process = (ProcessFacts){
        .pid = (uint32_t)member->pid,
        .uid = member->user,
        .program_device = program.st_dev,
        .program_inode = program.st_ino,
    };
    if (!read_start_ticks(folder, &process->start_ticks, error))
        return false;

    if (role == JAIL_VMM)
        return read_socket_inode(folder, VMM_FD_CHANNEL, &facts->vmm_channel_inode, error);
    uint64_t inode;
    return role != JAIL_BRIDGE ||
           (read_socket_inode(folder, BRIDGE_FD_CHANNEL, &inode, error) &&
            network_find_peer(pidfd, inode, &facts->bridge_channel_peer, error));
}

bool member_inspect_all(const Member members[JAIL_MEMBER_COUNT], JailFacts *facts, FdList *pidfds,
                        GError **error)
{
    for (JailMember role = 0; role < JAIL_GATEWAY; role++)
        if (!inspect(&members[role], role, facts, pidfds, error))
            return fail_context(error, "the jail's %s", member_names[role]);
    if (!inspect(&members[JAIL_GATEWAY], JAIL_GATEWAY, facts, pidfds, NULL)) {
        facts->members[JAIL_GATEWAY] = (ProcessFacts){0};
        while (pidfds->count > JAIL_GATEWAY)
            fd_clear(&pidfds->fds[--pidfds->count]);
    }
    return true;
}

bool member_open_memory(const Member *member, FdList *files, GError **error)
{
    auto_fd int folder = open_member(member, error);
    if (folder < 0)
        return false;
    for (size_t i = 0; i < MEMORY_FD_COUNT; i++) {
        int fd = file_open(folder, memory_files[i], i == MEMORY_FD_MEM ? O_RDWR : O_RDONLY, error);
        if (fd < 0)
            return false;
        files->fds[files->count++] = fd;
    }
    return true;
}
