#include "node/guest.h"

#include "base/error.h"
#include "base/random.h"
#include "base/socket.h"
#include "node/authorities.h"
#include "node/evidence.h"
#include "node/gateway.h"
#include "node/node.h"
#include "wire/volume.h"

#define GUEST_TIMEOUT_MS 120000
/* Enough for a boot under emulation on a busy host. */
#define FIRST_ANSWER_TIMEOUT_MS 60000
#define STATUS_TIMEOUT_MS 10000
/* For a command in a user's template, which may not hold up the pools of others. */
#define GENTLE_TIMEOUT_MS 10000
/* How long a start command is watched for a failure. */
#define START_WATCH_MS 1000
#define READY_PAUSE_US (200 * G_TIME_SPAN_MILLISECOND)
#define DEFAULT_USER "user"

typedef struct {
    Connection *connection;
    int fd;
    bool verified;
} Attempt;

static void drop_connection(const GError *error, void *data)
{
    Connection *connection = data;
    connection->verified = false;
    g_clear_pointer(&connection->link, link_free);
}

static void read_verified(void *data)
{
    Attempt *attempt = data;
    attempt->verified = attempt->connection->verified;
}

static void open_link(void *data)
{
    static const LinkHandler handler = {.lost = drop_connection};
    Attempt *attempt = data;
    drop_connection(NULL, attempt->connection);
    attempt->connection->link = link_new(socket_transport_new(attempt->fd), CHANNEL_CALLER,
                                         GUEST_MAX_STREAMS, &handler, attempt->connection);
}

static void mark_verified(void *data)
{
    Connection *connection = data;
    connection->verified = connection->link != NULL;
}

bool guest_is_verified(Vm *vm, JailMember member)
{
    Attempt attempt = {&vm->connections[member]};
    loop_call(read_verified, &attempt);
    return attempt.verified;
}

bool guest_connect_member(Vm *vm, JailMember member, GError **error)
{
    g_autofree char *path = vm_socket_path(vm, member);
    auto_fd int fd = fd_connect_unix(path, error);
    /* A member listens for as long as it lives, so its socket has been removed or replaced. */
    if (fd < 0 && error && error_status(*error) != STATUS_EXHAUSTED)
        (*error)->code = STATUS_DENY;
    if (fd < 0 || !jail_peer_verify(&vm->record.facts, member, fd, error) || !vm_verify(vm, error))
        return false;
    loop_call(open_link, &(Attempt){&vm->connections[member], g_steal_fd(&fd)});
    return true;
}

static bool ask(Vm *vm, GuestOp op, const void *request, Buffer *reply, GError **error)
{
    unsigned timeout_ms = op == GUEST_STATUS     ? STATUS_TIMEOUT_MS
                          : op == GUEST_IDENTIFY ? FIRST_ANSWER_TIMEOUT_MS
                                                 : GUEST_TIMEOUT_MS;
    LinkCall call = {op, guest_op_info(op)->request, request, timeout_ms};
    return link_call(&vm->connections[JAIL_BRIDGE].link, &call, reply, error) ||
           fail_context(error, "the guest");
}

static bool ask_identity(Vm *vm, GuestOp op, const void *request, const Execution *expected,
                         GError **error)
{
    auto_buffer Buffer reply = {0};
    GuestIdentity identity;
    if (!ask(vm, op, request, &reply, error))
        return false;
    if (!message_decode(&guest_identity_schema, buffer_bytes(&reply), &identity) ||
        !execution_equal(&identity.execution, expected))
        return fail(error, STATUS_DENY, "the guest reports another identity");
    return true;
}

bool guest_connect(Vm *vm, const Execution *expected, GError **error)
{
    if (guest_is_verified(vm, JAIL_BRIDGE))
        return true;
    if (!guest_connect_member(vm, JAIL_BRIDGE, error) ||
        !ask_identity(vm, GUEST_IDENTIFY, NULL, expected, error))
        return false;
    loop_post(mark_verified, &vm->connections[JAIL_BRIDGE]);
    return true;
}

Channel *guest_channel(const Vm *vm, JailMember member)
{
    /* The gateway's traffic goes through the bridge too. */
    bool verified = vm->connections[member].verified && vm->connections[JAIL_BRIDGE].verified;
    return verified ? link_channel(vm->connections[member].link) : NULL;
}

bool guest_activate(Vm *vm, const Execution *execution, const NodeStart *start, GError **error)
{
    bool rehearsal = !*execution->sandbox;
    uint8_t seed[GUEST_SEED_SIZE];
    random_fill(seed, sizeof seed);
    GuestActivate request = {
        .execution = *execution,
        .realtime_ns = g_get_real_time() * 1000,
        .seed = BYTES(seed, sizeof seed),
        .hostname = rehearsal ? "sandbox" : execution->sandbox,
        .environment = start->environment,
        .user = start->user && *start->user ? start->user : DEFAULT_USER,
        .directory = start->directory,
        .max_processes = node.config->max_processes,
        .rehearsal = rehearsal,
        .authorities = authorities_for_guests(),
    };
    return ask_identity(vm, GUEST_ACTIVATE, &request, execution, error);
}

/* STATUS_TIMEOUT leaves the process running. */
static bool run(Vm *vm, const GuestStart *start, unsigned timeout_ms, GError **error)
{
    auto_buffer Buffer reply = {0};
    GuestExit exit;
    LinkCall call = {GUEST_PROCESS_START, &guest_start_schema, start, timeout_ms};
    if (!link_call(&vm->connections[JAIL_BRIDGE].link, &call, &reply, error))
        return false;
    if (!message_decode(&guest_exit_schema, buffer_bytes(&reply), &exit))
        return fail(error, STATUS_INTERNAL, "the guest's reply is malformed");
    return (exit.code == 0 && exit.signal == 0) ||
           fail(error, STATUS_INTERNAL, "it exited with %u", exit.code);
}

static bool run_shell(Vm *vm, const char *options, const char *command, unsigned timeout_ms,
                      GError **error)
{
    auto_buffer Buffer arguments = {0};
    text_list_add(&arguments, "/bin/bash");
    text_list_add(&arguments, options);
    text_list_add(&arguments, command);
    GuestStart start = {.arguments = text_list_of(&arguments), .deadline_ms = timeout_ms};
    return run(vm, &start, timeout_ms, error) ||
           fail_context(error, "\"%s\" failed in the guest", command);
}

bool guest_rehearse(Vm *vm, const char *command, GError **error)
{
    return guest_activate(vm, NO_EXECUTION, &(NodeStart){0}, error) &&
           (!command || run_shell(vm, "-lc", command, GUEST_TIMEOUT_MS, error));
}

bool guest_rehearse_gently(Vm *vm, const char *command, GError **error)
{
    if (!guest_rehearse(vm, NULL, error))
        return false;
    run_shell(vm, "-c", command, GENTLE_TIMEOUT_MS, NULL);
    return true;
}

static bool launch_start_command(Vm *vm, const GuestStart *command, GError **error)
{
    g_autoptr(GError) fault = NULL;
    return run(vm, command, START_WATCH_MS, &fault) || error_status(fault) == STATUS_TIMEOUT ||
           fail(error, STATUS_INTERNAL, "the template's start command failed: %s", fault->message);
}

static bool await_ready(Vm *vm, GuestStart *check, unsigned timeout_ms, GError **error)
{
    check->deadline_ms = timeout_ms;
    for (int64_t deadline = now_ms() + timeout_ms;; g_usleep(READY_PAUSE_US)) {
        g_autoptr(GError) fault = NULL;
        if (run(vm, check, timeout_ms, &fault))
            return true;
        if (now_ms() > deadline || !vm_alive(vm))
            return fail(error, STATUS_INTERNAL, "the template's ready command failed: %s",
                        fault->message);
    }
}

bool guest_run_start_command(Vm *vm, const NodeStart *start, unsigned timeout_ms, GError **error)
{
    GuestStart command, check;
    if (!message_decode(&guest_start_schema, start->start_command, &command) ||
        !message_decode(&guest_start_schema, start->ready_command, &check))
        return fail(error, STATUS_UNSUPPORTED, "the node cannot read the template's commands");
    return (command.arguments.size == 0 || launch_start_command(vm, &command, error)) &&
           (check.arguments.size == 0 || await_ready(vm, &check, timeout_ms, error));
}

bool guest_retire(Vm *vm, GError **error)
{
    return ask(vm, GUEST_QUIESCE, &(GuestQuiesce){.freeze = true, .retire = true}, NULL, error);
}

bool guest_mount(Vm *vm, Bytes mounts, GError **error)
{
    return ask(vm, GUEST_VOLUME_MOUNT, &(GuestMounts){mounts}, NULL, error);
}

bool guest_status(Vm *vm, GuestStatus *status, GError **error)
{
    auto_buffer Buffer reply = {0};
    return ask(vm, GUEST_STATUS, NULL, &reply, error) &&
           (message_decode(&guest_status_schema, buffer_bytes(&reply), status) ||
            fail(error, STATUS_INTERNAL, "the guest's status is malformed"));
}

bool guest_sync(Vm *vm, GError **error)
{
    return ask(vm, GUEST_QUIESCE, &(GuestQuiesce){.sync = true}, NULL, error);
}

bool guest_freeze(Vm *vm, bool sync, GError **error)
{
    return ask(vm, GUEST_QUIESCE, &(GuestQuiesce){.freeze = true, .sync = sync}, NULL, error) &&
           vmm_freeze(vm->vmm, error);
}

bool guest_thaw(Vm *vm, const Execution *execution, GError **error)
{
    return vmm_thaw(vm->vmm, error) && guest_connect(vm, execution, error) &&
           ask(vm, GUEST_THAW, &(GuestThaw){g_get_real_time() * 1000}, NULL, error);
}

static void begin_new_sessions(void *data)
{
    Vm *vm = data;
    for (int member = 0; member < JAIL_MEMBER_COUNT; member++)
        if (vm->connections[member].link)
            channel_begin(link_channel(vm->connections[member].link));
    gateway_open_uplink(vm);
}

void guest_end_streams(Vm *vm)
{
    loop_call(begin_new_sessions, vm);
}
