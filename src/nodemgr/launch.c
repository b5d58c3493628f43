#include "nodemgr/launch.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "nodemgr/cgroup.h"
#include "nodemgr/file.h"
#include "nodemgr/network.h"
#include "nodemgr/root.h"
#include "nodemgr/spawn.h"
#include "nodemgr/steer.h"

/* The descriptors that are made for a jail. */
enum {
    CHANNEL_AT_VMM,
    CHANNEL_AT_BRIDGE,
    CONSOLE_AT_BRIDGE,
    CONSOLE_AT_VMM,
    GATEWAYS_AT_BRIDGE,
    TAP,
    KVM,
    MADE_COUNT,
};

typedef struct {
    Jail *jail;
    const ManagerRequest *request;
    const int *given;
    int made[MADE_COUNT];
    FdList of_gateway; /* from GATEWAY_FD_BRIDGE on */
    int vmm_root;
    SpawnBatch batch;
} Launch;

/* Abstract, and so within each jail's own network. */
static const struct sockaddr_un bridge_address = {AF_UNIX, "\0bridge"};
#define BRIDGE_ADDRESS (const struct sockaddr *)&bridge_address, sizeof bridge_address

static bool use_kvm;
static int helper_root;

static void launch_clear(Launch *launch)
{
    for (size_t i = 0; i < MADE_COUNT; i++)
        fd_clear(&launch->made[i]);
    fd_list_clear(&launch->of_gateway);
    spawn_batch_clear(&launch->batch);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Launch, launch_clear)

static int open_bridge_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static bool make_descriptors(int made[MADE_COUNT], GError **error)
{
    /* The network comes first: the kernel finds a socket only in the namespace it was made in. */
    if ((made[TAP] = network_enter_new(error)) < 0)
        return false;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, &made[CHANNEL_AT_VMM]) < 0 ||
        (made[GATEWAYS_AT_BRIDGE] = open_bridge_socket()) < 0 ||
        bind(made[GATEWAYS_AT_BRIDGE], BRIDGE_ADDRESS) < 0 ||
        listen(made[GATEWAYS_AT_BRIDGE], 1) < 0 || pipe2(&made[CONSOLE_AT_BRIDGE], O_CLOEXEC) < 0)
        return fail_errno(error, "cannot connect the jail's members");
    return !use_kvm || (made[KVM] = file_open(AT_FDCWD, "/dev/kvm", O_RDWR, error)) >= 0;
}

static bool start_member(Launch *launch, JailMember role, Spawn *spawn, GError **error)
{
    Member *member = &launch->jail->members[role];
    spawn->cgroup = launch->jail->cgroup;
    spawn->user = member->user;
    spawn->jailed = true;
    pid_t pid = spawn_start(&launch->batch, spawn, error);
    if (pid < 0)
        return false;
    member->pid = pid;
    return true;
}

static bool start_vmm(Launch *launch, GError **error)
{
    TextList list = {launch->request->arguments, launch->request->arguments_size};
    g_autofree const char **arguments = g_new0(const char *, text_list_count(list) + 1);
    size_t count = 0;
    TEXT_LIST_FOREACH (argument, list)
        arguments[count++] = argument;

    Spawn spawn = {
        .program = RUNTIME_VMM,
        .arguments = arguments,
        .root = launch->vmm_root,
        .fds[STDIN_FILENO] = SPAWN_DEV_NULL,
        .fds[STDOUT_FILENO] = launch->made[CONSOLE_AT_VMM],
        .fds[STDERR_FILENO] = launch->made[CONSOLE_AT_VMM],
        .fds[VMM_FD_MONITOR] = launch->given[LAUNCH_FD_MONITOR],
        .fds[VMM_FD_MEMORY] = launch->given[LAUNCH_FD_MEMORY],
        .fds[VMM_FD_DISK] = launch->given[LAUNCH_FD_DISK],
        .fds[VMM_FD_CHANNEL] = launch->made[CHANNEL_AT_VMM],
        .fds[VMM_FD_TAP] = launch->made[TAP],
        .fds[VMM_FD_KVM] = launch->made[KVM],
        .fd_count = (use_kvm ? VMM_FD_KVM : VMM_FD_TAP) + 1,
    };
    return start_member(launch, JAIL_VMM, &spawn, error);
}

static Spawn describe_helper(const char *program, int listener_number, int listener,
                             int last_number)
{
    Spawn spawn = {
        .folder = PROGRAMS_DIR,
        .program = program,
        .root = helper_root,
        .fds = {SPAWN_DEV_NULL, SPAWN_DEV_NULL, STDERR_FILENO},
        .fd_count = last_number + 1,
        .listener = listener_number,
    };
    spawn.fds[listener_number] = listener;
    return spawn;
}

static bool start_bridge(Launch *launch, GError **error)
{
    Spawn spawn = describe_helper("space-bridge", BRIDGE_FD_LISTENER,
                                  launch->given[LAUNCH_FD_BRIDGE_SOCKET], BRIDGE_FD_CONSOLE);
    spawn.fds[BRIDGE_FD_CHANNEL] = launch->made[CHANNEL_AT_BRIDGE];
    spawn.fds[BRIDGE_FD_GATEWAYS] = launch->made[GATEWAYS_AT_BRIDGE];
    spawn.fds[BRIDGE_FD_CONSOLE] = launch->made[CONSOLE_AT_BRIDGE];
    return start_member(launch, JAIL_BRIDGE, &spawn, error);
}

/* In the jail's network. */
static bool connect_gateway(FdList *fds, GError **error)
{
    int bridge = fds->fds[fds->count++] = open_bridge_socket();
    if (bridge < 0 || connect(bridge, BRIDGE_ADDRESS) < 0)
        return fail_errno(error, "cannot connect the gateway to the bridge");
    return steer_open(fds, error);
}

/* In the host's network, which the gateway keeps. */
static bool start_gateway(Launch *launch, int listener, GError **error)
{
    Spawn spawn =
        describe_helper("space-gateway", GATEWAY_FD_LISTENER, listener, GATEWAY_FD_AUTHORITIES);
    memcpy(spawn.fds + GATEWAY_FD_BRIDGE, launch->of_gateway.fds,
           launch->of_gateway.count * sizeof(int));
    auto_fd int authorities = file_open(AT_FDCWD, UPSTREAM_AUTHORITIES_FILE, O_RDONLY, error);
    spawn.fds[GATEWAY_FD_AUTHORITIES] = authorities;
    return authorities >= 0 && start_member(launch, JAIL_GATEWAY, &spawn, error);
}

/* Some may still be root, whom jail_destroy() does not know. None is reaped, so the pids hold. */
static void kill_children(const Jail *jail)
{
    for (JailMember role = 0; role < JAIL_MEMBER_COUNT; role++)
        if (jail->members[role].pid > 0)
            kill(jail->members[role].pid, SIGKILL);
}

bool launch_prepare(bool kvm, GError **error)
{
    use_kvm = kvm;
    return network_start(error) && (helper_root = root_for_helpers(error)) >= 0;
}

bool launch_jail(Jail *jail, const ManagerRequest *request, const FdList *given, GError **error)
{
    g_auto(Launch) launch = {jail, request, given->fds, .batch = SPAWN_BATCH_INIT};
    memset(launch.made, -1, sizeof launch.made);
    launch.vmm_root = root_for_runtime(request->runtime, error);
    if (launch.vmm_root < 0 || !cgroup_create(jail->cgroup, error) ||
        !cgroup_set_limits(jail->cgroup, &request->limits, error) ||
        !spawn_batch_open(&launch.batch, error))
        return false;

    /* The VMM takes longest to start, so it goes first, and the rest happens meanwhile. */
    bool started = make_descriptors(launch.made, error) && start_vmm(&launch, error) &&
                   start_bridge(&launch, error) && network_configure(error) &&
                   connect_gateway(&launch.of_gateway, error);
    network_return();
    if (!started || !start_gateway(&launch, given->fds[LAUNCH_FD_GATEWAY_SOCKET], error) ||
        !spawn_wait(&launch.batch, error)) {
        kill_children(jail);
        return false;
    }
    /* Only now, or every other request would wait for children that get no CPU. */
    return !request->limits.background || cgroup_set_background(jail->cgroup, true, error);
}

bool launch_gateway(Jail *jail, int listener, GError **error)
{
    g_auto(Launch) launch = {jail, .batch = SPAWN_BATCH_INIT};
    memset(launch.made, -1, sizeof launch.made);
    Member *gateway = &jail->members[JAIL_GATEWAY];
    member_kill(gateway);
    gateway->pid = 0;
    if (!spawn_batch_open(&launch.batch, error) ||
        !member_enter_network(&jail->members[JAIL_BRIDGE], error))
        return false;

    bool connected = connect_gateway(&launch.of_gateway, error);
    network_return();
    if (connected && start_gateway(&launch, listener, error) && spawn_wait(&launch.batch, error))
        return true;
    if (gateway->pid > 0)
        kill(gateway->pid, SIGKILL);
    return false;
}
