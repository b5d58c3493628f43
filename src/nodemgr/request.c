#include "nodemgr/request.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/layout.h"
#include "nodemgr/cgroup.h"
#include "nodemgr/file.h"
#include "nodemgr/launch.h"

#define MIN_MEMORY_BYTES (16 * MIB)
#define MAX_MEMORY_BYTES (4 * MIB * MIB)
#define MAX_CPU_PERCENT (1024 * 100)
#define MAX_TASKS 65536

typedef struct {
    ManagerRequest request;
    FdList given;
    ManagerReply reply;
    FdList returned;
} Call;

typedef struct {
    bool (*answer)(Call *call, GError **error);
    size_t fd_count;
    unsigned asker;
} Operation;

static const mode_t launch_fd_types[LAUNCH_FD_COUNT] = {
    [LAUNCH_FD_MONITOR] = S_IFSOCK,
    [LAUNCH_FD_MEMORY] = S_IFREG,
    [LAUNCH_FD_DISK] = S_IFREG,
    [LAUNCH_FD_BRIDGE_SOCKET] = S_IFSOCK,
    [LAUNCH_FD_GATEWAY_SOCKET] = S_IFSOCK,
};

static char *certificate_files[2];

static void call_clear(Call *call)
{
    fd_list_clear(&call->given);
    fd_list_clear(&call->returned);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Call, call_clear)

static bool has_type(int fd, mode_t type)
{
    struct stat status;
    return fstat(fd, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

static bool answer_launch(Call *call, GError **error)
{
    Jail *jail = jail_add(call->request.jail, error);
    if (!jail)
        return false;
    if (launch_jail(jail, &call->request, &call->given, error) &&
        member_inspect_all(jail->members, &call->reply.facts, &call->returned, error))
        return true;
    jail_destroy(jail);
    return fail_context(error, "cannot launch a jail");
}

static bool answer_inspect(Call *call, GError **error)
{
    const Jail *jail = jail_find(call->request.jail, error);
    return jail && member_inspect_all(jail->members, &call->reply.facts, &call->returned, error);
}

static bool answer_gateway(Call *call, GError **error)
{
    if (!has_type(call->given.fds[0], S_IFSOCK))
        return fail(error, STATUS_INVALID, "a gateway needs a socket");
    Jail *jail = jail_find(call->request.jail, error);
    return jail && launch_gateway(jail, call->given.fds[0], error) && answer_inspect(call, error);
}

static bool answer_memory(Call *call, GError **error)
{
    const Jail *jail = jail_find(call->request.jail, error);
    return jail && member_open_memory(&jail->members[JAIL_VMM], &call->returned, error);
}

static bool answer_priority(Call *call, GError **error)
{
    const Jail *jail = jail_find(call->request.jail, error);
    return jail && cgroup_set_background(jail->cgroup, call->request.limits.background, error);
}

static bool answer_destroy(Call *call, GError **error)
{
    Jail *jail = jail_find(call->request.jail, NULL);
    if (jail)
        jail_destroy(jail);
    return true;
}

static bool answer_certificate(Call *call, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(certificate_files); i++) {
        const char *path = certificate_files[i];
        if (!path || !*path)
            return fail(error, STATUS_NOT_FOUND, CONFIG_FILE " names no certificate");
        /* A FIFO must not hold up the loop. */
        int fd = file_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, error);
        if (fd < 0)
            return false;
        call->returned.fds[call->returned.count++] = fd;
        if (!has_type(fd, S_IFREG))
            return fail(error, STATUS_INVALID, "%s is not a regular file", path);
    }
    return true;
}

static const Operation operations[] = {
    [MANAGER_LAUNCH] = {answer_launch, LAUNCH_FD_COUNT, USER_NODE},
    [MANAGER_INSPECT] = {answer_inspect, 0, USER_NODE},
    [MANAGER_MEMORY] = {answer_memory, 0, USER_NODE},
    [MANAGER_PRIORITY] = {answer_priority, 0, USER_NODE},
    [MANAGER_DESTROY] = {answer_destroy, 0, USER_NODE},
    [MANAGER_GATEWAY] = {answer_gateway, 1, USER_NODE},
    [MANAGER_CERTIFICATE] = {answer_certificate, 0, USER_CONTROL},
};

static bool check_name(const char *what, const char name[NAME_SIZE], GError **error)
{
    if (!memchr(name, '\0', NAME_SIZE) || !name_is_valid(name))
        return fail(error, STATUS_INVALID, "the %s's name is not valid", what);
    return true;
}

static bool check_range(const char *what, uint64_t value, uint64_t least, uint64_t most,
                        GError **error)
{
    if (value < least || value > most)
        return fail(error, STATUS_INVALID,
                    "a jail's %s must be from %" PRIu64 " to %" PRIu64 ", not %" PRIu64, what,
                    least, most, value);
    return true;
}

static bool check_launch(const ManagerRequest *request, const FdList *fds, GError **error)
{
    const JailLimits *limits = &request->limits;
    if (!check_name("runtime", request->runtime, error) ||
        !check_range("memory", limits->memory_bytes, MIN_MEMORY_BYTES, MAX_MEMORY_BYTES, error) ||
        !check_range("CPU percentage", limits->cpu_percent, 1, MAX_CPU_PERCENT, error) ||
        !check_range("tasks", limits->tasks, JAIL_MEMBER_COUNT, MAX_TASKS, error) ||
        !check_range("bytes of arguments", request->arguments_size, 1, sizeof request->arguments,
                     error))
        return false;
    if (request->arguments[request->arguments_size - 1] != '\0')
        return fail(error, STATUS_INVALID, "the VMM's last argument has no end");

    /* Above all no folder, which would lead out of the jail's root. */
    for (size_t i = 0; i < LAUNCH_FD_COUNT; i++)
        if (!has_type(fds->fds[i], launch_fd_types[i]))
            return fail(error, STATUS_INVALID, "descriptor %zu is of the wrong type", i);
    return true;
}

void request_set_certificate(const char *chain, const char *private_key)
{
    const char *paths[] = {chain, private_key};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
        g_free(certificate_files[i]);
        certificate_files[i] = g_strdup(paths[i]);
    }
}

bool request_check(unsigned asker, const ManagerRequest *request, size_t size, const FdList *fds,
                   GError **error)
{
    if (size != sizeof *request)
        return fail(error, STATUS_INVALID, "a request has %zu bytes, not %zu", sizeof *request,
                    size);
    if (request->version != MANAGER_PROTOCOL_VERSION)
        return fail(error, STATUS_UNSUPPORTED, "the node manager speaks version %d, not %u",
                    MANAGER_PROTOCOL_VERSION, request->version);
    if (request->op >= G_N_ELEMENTS(operations) || !operations[request->op].answer)
        return fail(error, STATUS_UNSUPPORTED, "there is no request %u", request->op);

    const Operation *operation = &operations[request->op];
    if (asker != operation->asker)
        return fail(error, STATUS_FORBIDDEN, "request %u is not for this service", request->op);
    if (fds->count != operation->fd_count)
        return fail(error, STATUS_INVALID, "request %u takes %zu descriptors, not %zu", request->op,
                    operation->fd_count, fds->count);
    if (asker == USER_NODE && !check_name("jail", request->jail, error))
        return false;
    return request->op != MANAGER_LAUNCH || check_launch(request, fds, error);
}

bool request_serve(int socket, unsigned asker)
{
    g_auto(Call) call = {0};
    g_autoptr(GError) error = NULL;
    ssize_t size =
        fd_receive_message(socket, &call.request, sizeof call.request, &call.given, &error);
    if (size == 0 || (size < 0 && error_status(error) != STATUS_TOO_LARGE))
        return false;

    if (size > 0 && request_check(asker, &call.request, (size_t)size, &call.given, &error))
        operations[call.request.op].answer(&call, &error);
    if (error) {
        fd_list_clear(&call.returned);
        call.reply.status = error_status(error);
        g_strlcpy(call.reply.message, error->message, sizeof call.reply.message);
    }
    /* The socket does not block, so a service that reads no replies only loses its connection. */
    return fd_send_message(socket, BYTES(&call.reply, sizeof call.reply), &call.returned, NULL);
}
