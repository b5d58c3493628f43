#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "nodemgr/cgroup.h"
#include "nodemgr/jail.h"
#include "nodemgr/request.h"

#define MEMBER(name) offsetof(ManagerRequest, name), sizeof(((ManagerRequest *)0)->name)

static const ManagerRequest good_launch = {
    .version = MANAGER_PROTOCOL_VERSION,
    .op = MANAGER_LAUNCH,
    .jail = "jail-1",
    .limits = {.memory_bytes = 512 * MIB, .cpu_percent = 200, .tasks = 64},
    .runtime = "runtime-1",
    .arguments_size = sizeof "-S",
    .arguments = "-S",
};

static FdList open_launch_fds(void)
{
    FdList list = {.count = LAUNCH_FD_COUNT};
    for (size_t i = 0; i < LAUNCH_FD_COUNT; i++)
        list.fds[i] = i == LAUNCH_FD_MEMORY || i == LAUNCH_FD_DISK
                          ? memfd_create("file", MFD_CLOEXEC)
                          : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return list;
}

static Status check(unsigned asker, const ManagerRequest *request, const FdList *fds)
{
    g_autoptr(GError) error = NULL;
    bool valid = request_check(asker, request, sizeof *request, fds, &error);
    g_assert_cmpint(valid, ==, !error);
    return error_status(error);
}

static void test_numbers(void)
{
    static const struct {
        size_t offset, size;
        uint64_t value;
        Status status;
    } cases[] = {
        {MEMBER(version), MANAGER_PROTOCOL_VERSION + 1, STATUS_UNSUPPORTED},
        {MEMBER(op), 0, STATUS_UNSUPPORTED},
        {MEMBER(op), MANAGER_CERTIFICATE + 1, STATUS_UNSUPPORTED},
        {MEMBER(op), UINT32_MAX, STATUS_UNSUPPORTED},
        {MEMBER(limits.memory_bytes), 0, STATUS_INVALID},
        {MEMBER(limits.memory_bytes), 2 * MIB * MIB, STATUS_OK},
        {MEMBER(limits.memory_bytes), UINT64_MAX, STATUS_INVALID},
        {MEMBER(limits.cpu_percent), 0, STATUS_INVALID},
        {MEMBER(limits.cpu_percent), 1, STATUS_OK},
        {MEMBER(limits.cpu_percent), UINT32_MAX, STATUS_INVALID},
        {MEMBER(limits.tasks), JAIL_MEMBER_COUNT - 1, STATUS_INVALID},
        {MEMBER(limits.tasks), UINT32_MAX, STATUS_INVALID},
        {MEMBER(arguments_size), 0, STATUS_INVALID},
        {MEMBER(arguments_size), sizeof "-S" - 1, STATUS_INVALID},
        {MEMBER(arguments_size), sizeof good_launch.arguments, STATUS_OK},
        {MEMBER(arguments_size), sizeof good_launch.arguments + 1, STATUS_INVALID},
    };
    g_auto(FdList) fds = open_launch_fds();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ManagerRequest request = good_launch;
        memcpy((char *)&request + cases[i].offset, &cases[i].value, cases[i].size);
        g_test_message("case %zu", i);
        g_assert_cmpint(check(USER_NODE, &request, &fds), ==, cases[i].status);
    }
}

static void test_names(void)
{
    static const size_t offsets[] = {offsetof(ManagerRequest, jail),
                                     offsetof(ManagerRequest, runtime)};
    static const char *const bad[] = {"", ".", "..", "a/b", "/a", "-a", "A", "a\n"};
    g_auto(FdList) fds = open_launch_fds();

    for (size_t i = 0; i < G_N_ELEMENTS(offsets); i++) {
        ManagerRequest request = good_launch;
        char *name = (char *)&request + offsets[i];
        for (size_t j = 0; j < G_N_ELEMENTS(bad); j++) {
            g_strlcpy(name, bad[j], NAME_SIZE);
            g_assert_cmpint(check(USER_NODE, &request, &fds), ==, STATUS_INVALID);
        }
        memset(name, 'a', NAME_SIZE);
        g_assert_cmpint(check(USER_NODE, &request, &fds), ==, STATUS_INVALID);
        name[NAME_SIZE - 1] = '\0';
        g_assert_cmpint(check(USER_NODE, &request, &fds), ==, STATUS_OK);
    }
}

static void test_askers(void)
{
    g_auto(FdList) launch_fds = open_launch_fds();
    const FdList none = {0}, one = {{launch_fds.fds[LAUNCH_FD_GATEWAY_SOCKET]}, 1};
    ManagerRequest request = good_launch;
    for (request.op = MANAGER_LAUNCH; request.op <= MANAGER_CERTIFICATE; request.op++) {
        bool launches = request.op == MANAGER_LAUNCH, nodes = request.op != MANAGER_CERTIFICATE;
        unsigned owner = nodes ? USER_NODE : USER_CONTROL, other = nodes ? USER_CONTROL : USER_NODE;
        const FdList *right = launches ? &launch_fds : request.op == MANAGER_GATEWAY ? &one : &none;
        const FdList *wrong = launches ? &none : &launch_fds;
        g_assert_cmpint(check(owner, &request, right), ==, STATUS_OK);
        g_assert_cmpint(check(other, &request, right), ==, STATUS_FORBIDDEN);
        g_assert_cmpint(check(owner, &request, wrong), ==, STATUS_INVALID);
    }
}

static void test_descriptor_types(void)
{
    for (size_t i = 0; i < LAUNCH_FD_COUNT; i++) {
        g_auto(FdList) fds = open_launch_fds();
        close(fds.fds[i]);
        fds.fds[i] = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        g_assert_cmpint(check(USER_NODE, &good_launch, &fds), ==, STATUS_INVALID);
    }
}

/* Sends `size` bytes that begin with the control plane's request, and returns the status. */
static Status ask_for_certificate(size_t size, FdList *got)
{
    int pair[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), ==, 0);
    auto_fd int service = pair[0];
    auto_fd int manager = pair[1];

    const ManagerRequest requests[2] = {{MANAGER_PROTOCOL_VERSION, MANAGER_CERTIFICATE}};
    g_assert_true(fd_send_message(service, BYTES(requests, size), NULL, NULL));
    g_assert_true(request_serve(manager, USER_CONTROL));
    ManagerReply reply;
    g_assert_cmpint(fd_receive_message(service, &reply, sizeof reply, got, NULL), ==, sizeof reply);

    fd_clear(&service);
    g_assert_false(request_serve(manager, USER_CONTROL));
    return reply.status;
}

static void test_serve(void)
{
    const size_t size = sizeof(ManagerRequest);
    g_auto(FdList) got = {0};
    g_assert_cmpint(ask_for_certificate(size - 1, &got), ==, STATUS_INVALID);
    g_assert_cmpint(ask_for_certificate(size + 1, &got), ==, STATUS_TOO_LARGE);
    g_assert_cmpint(ask_for_certificate(size, &got), ==, STATUS_NOT_FOUND);

    request_set_certificate("/proc/self/exe", ".");
    g_assert_cmpint(ask_for_certificate(size, &got), ==, STATUS_INVALID);
    g_assert_cmpuint(got.count, ==, 0);

    request_set_certificate("/proc/self/exe", "/proc/self/exe");
    g_assert_cmpint(ask_for_certificate(size, &got), ==, STATUS_OK);
    g_assert_cmpuint(got.count, ==, 2);
}

/* Returns where cpu, memory and pids are, and how many hierarchies that makes; or the error. */
static char *describe_mounts(const char *table)
{
    FILE *file = fmemopen((void *)table, strlen(table), "r");
    CgroupMounts mounts;
    g_autoptr(GError) error = NULL;
    bool found = cgroup_find_mounts(file, &mounts, &error);
    fclose(file);
    if (!found)
        return g_strdup(error->message);

    GString *text = g_string_new(NULL);
    for (Controller c = 0; c < CONTROLLER_COUNT; c++) {
        const Hierarchy *home = &mounts.hierarchies[mounts.home[c]];
        g_string_append_printf(text, "v%d:%s ", home->unified ? 2 : 1, home->path);
    }
    g_string_append_printf(text, "%zu", mounts.count);
    return g_string_free(text, FALSE);
}

static void test_cgroup_mounts(void)
{
    static const struct {
        const char *table, *expected;
    } cases[] = {
        {"proc /proc proc rw 0 0\n"
         "cgroup2 /c cgroup2 rw,nsdelegate,memory_recursiveprot 0 0\n"
         "cgroup2 /again cgroup2 rw 0 0\n",
         "v2:/c v2:/c v2:/c 1"},
        {"cgroup2 /unified cgroup2 rw 0 0\n"
         "cgroup /set cgroup rw,cpuset 0 0\n"
         "cgroup /acct cgroup rw,cpuacct 0 0\n"
         "cgroup /cpu cgroup rw,cpu 0 0\n"
         "cgroup /memory cgroup rw,memory 0 0\n"
         "cgroup /pids cgroup rw,pids 0 0\n",
         "v1:/cpu v1:/memory v1:/pids 3"},
        {"cgroup /with\\040space cgroup rw,cpuacct,cpu,pids 0 0\n"
         "cgroup2 /unified cgroup2 rw 0 0\n",
         "v1:/with space v2:/unified v1:/with space 2"},
        {"cgroup /both cgroup rw,cpu,memory 0 0\n"
         "tmpfs /pids tmpfs rw,pids 0 0\n",
         "no mounted cgroup hierarchy has the pids controller"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *found = describe_mounts(cases[i].table);
        g_assert_cmpstr(found, ==, cases[i].expected);
    }
}

static void test_cgroup_names(void)
{
    unsigned seat;
    const char *name;
    g_assert_true(jail_parse_cgroup("21839-7-a", &seat, &name));
    g_assert_cmpuint(seat, ==, 21839);
    g_assert_cmpstr(name, ==, "7-a");

    static const char *const others[] = {"services", "21840-a", "-1-a", "+1-a", "1", "1-", "1-A"};
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        g_assert_false(jail_parse_cgroup(others[i], &seat, &name));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/nodemgr/request/numbers", test_numbers);
    g_test_add_func("/nodemgr/request/names", test_names);
    g_test_add_func("/nodemgr/request/askers", test_askers);
    g_test_add_func("/nodemgr/request/descriptor-types", test_descriptor_types);
    g_test_add_func("/nodemgr/request/serve", test_serve);
    g_test_add_func("/nodemgr/cgroup/mounts", test_cgroup_mounts);
    g_test_add_func("/nodemgr/cgroup/names", test_cgroup_names);
    return g_test_run();
}
