#include "node/vm.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "node/evidence.h"
#include "node/node.h"
#include "node/storage.h"

#define JAIL_ID_LENGTH 16
/* The VMM's I/O threads, besides those of its CPUs. */
#define JAIL_TASKS 128
#define EXIT_TIMEOUT_MS 60000
#define FLUSH_TIMEOUT_MS 2000
#define LAST_WORDS_TIMEOUT_MS 500

static Vm *allocate(const VmRecord *record)
{
    Vm *vm = g_new0(Vm, 1);
    vm->record = *record;
    for (int member = 0; member < JAIL_MEMBER_COUNT; member++)
        vm->pidfds[member] = -1;
    g_autofree char *monitor = vm_socket_path(vm, JAIL_VMM);
    vm->vmm = vmm_new(monitor);
    return vm;
}

char *vm_path(const Vm *vm, const char *name)
{
    return g_build_filename(JAILS_DIR, vm->record.jail, name, NULL);
}

char *vm_socket_path(const Vm *vm, JailMember member)
{
    static const char *const names[] = {"vmm.sock", "bridge.sock", "gateway.sock"};
    return vm_path(vm, names[member]);
}

Vm *vm_new(GError **error)
{
    VmRecord record = {0};
    random_name(record.jail, JAIL_ID_LENGTH);
    /* The folder comes first, so that no jail exists that a restarted node would not find. */
    g_autofree char *dir = g_build_filename(JAILS_DIR, record.jail, NULL);
    return storage_make_dir(dir, error) ? allocate(&record) : NULL;
}

static ManagerRequest request_for(ManagerOp op, const char *jail)
{
    ManagerRequest request = {.op = op};
    g_strlcpy(request.jail, jail, sizeof request.jail);
    return request;
}

static JailLimits limits_for(const Machine *machine, bool background)
{
    return (JailLimits){
        .memory_bytes = machine_memory_size(machine) + vmm_memory_overhead(machine),
        /* Half a core more for the devices, the bridge and the gateway. */
        .cpu_percent = machine->resources.cpus * 100 + 50,
        .tasks = machine->resources.cpus + JAIL_TASKS,
        .background = background,
    };
}

static void take_pidfds(Vm *vm, FdList *pidfds)
{
    for (size_t member = 0; member < MIN(pidfds->count, JAIL_MEMBER_COUNT); member++)
        vm->pidfds[member] = g_steal_fd(&pidfds->fds[member]);
}

static int bind_socket(const Vm *vm, JailMember member, GError **error)
{
    g_autofree char *path = vm_socket_path(vm, member);
    return fd_bind_unix(path, error);
}

bool vm_launch(Vm *vm, const VmLaunch *launch, GError **error)
{
    vm->record.machine = launch->machine;
    ManagerRequest request = request_for(MANAGER_LAUNCH, vm->record.jail);
    request.limits = limits_for(&launch->machine, false);
    g_strlcpy(request.runtime, launch->machine.runtime, sizeof request.runtime);

    auto_buffer Buffer arguments = {0};
    vmm_arguments(&launch->machine, launch->boot, &arguments);
    g_assert(buffer_size(&arguments) <= sizeof request.arguments);
    request.arguments_size = (uint32_t)buffer_size(&arguments);
    memcpy(request.arguments, buffer_bytes(&arguments).data, request.arguments_size);

    auto_fd int monitor = bind_socket(vm, JAIL_VMM, error);
    auto_fd int bridge = monitor < 0 ? -1 : bind_socket(vm, JAIL_BRIDGE, error);
    auto_fd int gateway = bridge < 0 ? -1 : bind_socket(vm, JAIL_GATEWAY, error);
    if (gateway < 0)
        return false;
    /* So that a connection waits for the VMM's start, and is not refused. */
    if (listen(monitor, 1) < 0)
        return fail_errno(error, "cannot listen for the VMM");

    FdList fds = {{[LAUNCH_FD_MONITOR] = monitor,
                   [LAUNCH_FD_MEMORY] = launch->memory,
                   [LAUNCH_FD_DISK] = launch->disk,
                   [LAUNCH_FD_BRIDGE_SOCKET] = bridge,
                   [LAUNCH_FD_GATEWAY_SOCKET] = gateway},
                  LAUNCH_FD_COUNT};
    g_auto(FdList) pidfds = {0};
    if (!manager_call(&request, &fds, &vm->record.facts, &pidfds, error))
        return fail_context(error, "cannot make a jail");
    take_pidfds(vm, &pidfds);
    /* Only now: the node manager waits for the launch, and all others wait for the node manager. */
    return !launch->background || vm_set_background(vm, true, error);
}

static bool inspect(const char *jail, JailFacts *facts, FdList *pidfds, GError **error)
{
    ManagerRequest request = request_for(MANAGER_INSPECT, jail);
    return manager_call(&request, NULL, facts, pidfds, error);
}

bool vm_verify(Vm *vm, GError **error)
{
    JailFacts facts;
    if (!inspect(vm->record.jail, &facts, NULL, error))
        return false;
    if (!facts.members[JAIL_GATEWAY].pid)
        facts.members[JAIL_GATEWAY] = vm->record.facts.members[JAIL_GATEWAY];
    return jail_facts_verify(&vm->record.facts, &facts, error);
}

Vm *vm_adopt(const VmRecord *record, GError **error)
{
    g_auto(FdList) pidfds = {0};
    JailFacts facts;
    if (!inspect(record->jail, &facts, &pidfds, error))
        return NULL;
    /* The gateway may have been replaced since, and is whichever the node manager last started. */
    VmRecord current = *record;
    current.facts.members[JAIL_GATEWAY] = facts.members[JAIL_GATEWAY];
    if (!jail_facts_verify(&current.facts, &facts, error))
        return NULL;
    Vm *vm = allocate(&current);
    take_pidfds(vm, &pidfds);
    return vm;
}

bool vm_set_background(Vm *vm, bool background, GError **error)
{
    ManagerRequest request = request_for(MANAGER_PRIORITY, vm->record.jail);
    request.limits = limits_for(&vm->record.machine, background);
    return manager_call(&request, NULL, NULL, NULL, error);
}

bool vm_open_memory(Vm *vm, FdList *fds, GError **error)
{
    ManagerRequest request = request_for(MANAGER_MEMORY, vm->record.jail);
    return manager_call(&request, NULL, NULL, fds, error);
}

static bool has_exited(const Vm *vm, JailMember member, int timeout_ms)
{
    struct pollfd exit = {.fd = vm->pidfds[member], .events = POLLIN};
    return exit.fd < 0 || TEMP_FAILURE_RETRY(poll(&exit, 1, timeout_ms)) > 0;
}

bool vm_alive(const Vm *vm)
{
    return !has_exited(vm, JAIL_VMM, 0) && !has_exited(vm, JAIL_BRIDGE, 0);
}

bool vm_has_gateway(const Vm *vm)
{
    return !has_exited(vm, JAIL_GATEWAY, 0);
}

static void let_go(Vm *vm, JailMember member)
{
    g_clear_pointer(&vm->watches[member], watch_free);
    vm->connections[member].verified = false;
    g_clear_pointer(&vm->connections[member].link, link_free);
}

static void let_go_of_gateway(void *vm)
{
    let_go(vm, JAIL_GATEWAY);
}

static void on_gateway_exit(int events, void *data)
{
    Vm *vm = data;
    let_go_of_gateway(vm);
    vm->ended(vm->owner);
}

static void on_member_exit(int events, void *data)
{
    Vm *vm = data;
    for (int member = 0; member < JAIL_MEMBER_COUNT; member++)
        g_clear_pointer(&vm->watches[member], watch_free);
    vm->ended(vm->owner);
}

static void start_watching(void *data)
{
    Vm *vm = data;
    for (int member = 0; member < JAIL_MEMBER_COUNT; member++)
        if (!vm->watches[member] && vm->pidfds[member] >= 0)
            vm->watches[member] =
                watch_new(vm->pidfds[member], UV_READABLE,
                          member == JAIL_GATEWAY ? on_gateway_exit : on_member_exit, vm);
}

bool vm_replace_gateway(Vm *vm, GError **error)
{
    loop_call(let_go_of_gateway, vm);
    fd_clear(&vm->pidfds[JAIL_GATEWAY]);
    vm->gateway_replaced_us = g_get_monotonic_time();

    ManagerRequest request = request_for(MANAGER_GATEWAY, vm->record.jail);
    auto_fd int socket = bind_socket(vm, JAIL_GATEWAY, error);
    g_auto(FdList) pidfds = {0};
    JailFacts facts;
    if (socket < 0 || !manager_call(&request, &(FdList){{socket}, 1}, &facts, &pidfds, error))
        return false;
    if (pidfds.count <= JAIL_GATEWAY)
        return fail(error, STATUS_UNAVAILABLE, "it has exited at once");
    vm->record.facts.members[JAIL_GATEWAY] = facts.members[JAIL_GATEWAY];
    vm->pidfds[JAIL_GATEWAY] = g_steal_fd(&pidfds.fds[JAIL_GATEWAY]);
    if (vm->ended)
        loop_call(start_watching, vm);
    return true;
}

void vm_watch(Vm *vm, const char *owner, void (*ended)(const char *owner))
{
    vm->ended = ended;
    g_strlcpy(vm->owner, owner, sizeof vm->owner);
    loop_post(start_watching, vm);
}

static void leave_loop(void *vm)
{
    for (int member = 0; member < JAIL_MEMBER_COUNT; member++)
        let_go(vm, member);
}

static bool kill_jail(const char *jail, GError **error)
{
    ManagerRequest request = request_for(MANAGER_DESTROY, jail);
    return manager_call(&request, NULL, NULL, NULL, error);
}

void vm_interrupt(const char *jail)
{
    kill_jail(jail, NULL);
}

static void prepare_to_kill(Vm *vm)
{
    if (*vm->served.sandbox)
        link_call(&vm->connections[JAIL_GATEWAY].link,
                  &(LinkCall){GATEWAY_FLUSH, .timeout_ms = FLUSH_TIMEOUT_MS}, NULL, NULL);
    loop_call(leave_loop, vm);
    /* A VMM that ended by itself has left its reason with the bridge, which logs it and exits. */
    if (vmm_has_ended(vm->vmm) || has_exited(vm, JAIL_VMM, 0))
        has_exited(vm, JAIL_BRIDGE, LAST_WORDS_TIMEOUT_MS);
}

bool vm_kill(Vm *vm, GError **error)
{
    prepare_to_kill(vm);
    return kill_jail(vm->record.jail, error) &&
           (has_exited(vm, JAIL_VMM, EXIT_TIMEOUT_MS) ||
            fail(error, STATUS_TIMEOUT, "the VMM does not exit"));
}

void vm_destroy_jail(const char *jail)
{
    g_autoptr(GError) error = NULL;
    if (!kill_jail(jail, &error)) {
        log_warning("cannot destroy jail %s: %s", jail, error->message);
        return;
    }
    g_autofree char *dir = g_build_filename(JAILS_DIR, jail, NULL);
    storage_remove(dir);
}

void vm_destroy(Vm *vm)
{
    prepare_to_kill(vm);
    vm_destroy_jail(vm->record.jail);
    for (int member = 0; member < JAIL_MEMBER_COUNT; member++)
        fd_clear(&vm->pidfds[member]);
    vmm_free(vm->vmm);
    g_free(vm->checkpoint);
    g_free(vm->page_hashes);
    g_free(vm);
}
