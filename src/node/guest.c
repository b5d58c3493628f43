#include "node/guest.h"

#include "base/error.h"
#include "base/random.h"
#include "base/socket.h"
#include "node/evidence.h"
#include "node/node.h"

/* Enough for a boot under emulation on a busy host. */
#define GUEST_TIMEOUT_MS 120000
#define STATUS_TIMEOUT_MS 10000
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

static bool is_verified(Vm *vm, JailMember member)
{
    Attempt attempt = {&vm->connections[member]};
    loop_call(read_verified, &attempt);
    return attempt.verified;
}

/* Leaves a link that carries no request of a user until it is marked as verified. */
static bool connect_member(Vm *vm, JailMember member, GError **error)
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
    LinkCall call = {op, guest_op_info(op)->request, request,
                     op == GUEST_STATUS ? STATUS_TIMEOUT_MS : GUEST_TIMEOUT_MS};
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
    if (is_verified(vm, JAIL_BRIDGE))
        return true;
    if (!connect_member(vm, JAIL_BRIDGE, error) ||
        !ask_identity(vm, GUEST_IDENTIFY, NULL, expected, error))
        return false;
    loop_post(mark_verified, &vm->connections[JAIL_BRIDGE]);
    return true;
}

bool guest_connect_gateway(Vm *vm, const Execution *execution, GError **error)
{
    if (is_verified(vm, JAIL_GATEWAY))
        return true;
    GatewayAssignment assignment = {*execution, BYTES(node.capability_key, CAPABILITY_KEY_SIZE)};
    LinkCall call = {GATEWAY_ASSIGN, &gateway_assignment_schema, &assignment, GUEST_TIMEOUT_MS};
    if (!connect_member(vm, JAIL_GATEWAY, error) ||
        !link_call(&vm->connections[JAIL_GATEWAY].link, &call, NULL, error))
        return fail_context(error, "the gateway");
    loop_post(mark_verified, &vm->connections[JAIL_GATEWAY]);
    return true;
}

Channel *guest_channel(const Vm *vm, JailMember member)
{
    /* The gateway's traffic goes through the bridge too. */
    bool verified = vm->connections[member].verified && vm->connections[JAIL_BRIDGE].verified;
    return verified ? link_channel(vm->connections[member].link) : NULL;
}

static bool activate(Vm *vm, const Execution *execution, TextList environment, bool rehearsal,
                     GError **error)
{
    uint8_t seed[GUEST_SEED_SIZE];
    random_fill(seed, sizeof seed);
    GuestActivate request = {
        .execution = *execution,
        .realtime_ns = g_get_real_time() * 1000,
        .seed = BYTES(seed, sizeof seed),
        .hostname = rehearsal ? "sandbox" : execution->sandbox,
        .environment = environment,
        .user = DEFAULT_USER,
        .max_processes = node.config->max_processes,
        .rehearsal = rehearsal,
    };
    return ask_identity(vm, GUEST_ACTIVATE, &request, execution, error);
}

bool guest_activate(Vm *vm, const Execution *execution, TextList environment, GError **error)
{
    return activate(vm, execution, environment, false, error);
}

bool guest_rehearse(Vm *vm, const char *command, GError **error)
{
    if (!activate(vm, NO_EXECUTION, (TextList){0}, true, error))
        return false;
    if (!command)
        return true;

    auto_buffer Buffer arguments = {0}, reply = {0};
    const char *const words[] = {"/bin/bash", "-l", "-c", command};
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        text_list_add(&arguments, words[i]);

    GuestStart start = {.arguments = text_list_of(&arguments), .deadline_ms = GUEST_TIMEOUT_MS};
    GuestExit exit;
    if (!ask(vm, GUEST_PROCESS_START, &start, &reply, error))
        return false;
    if (!message_decode(&guest_exit_schema, buffer_bytes(&reply), &exit) || exit.code != 0 ||
        exit.signal != 0)
        return fail(error, STATUS_INTERNAL, "\"%s\" failed in the guest", command);
    return true;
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
}

void guest_end_streams(Vm *vm)
{
    loop_call(begin_new_sessions, vm);
}
