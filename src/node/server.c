#include "node/server.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/socket.h"
#include "base/tls.h"
#include "node/blob.h"
#include "node/guest.h"
#include "node/lifecycle.h"
#include "node/node.h"
#include "node/pool.h"
#include "node/report.h"
#include "node/sandbox.h"
#include "node/uplink.h"

/* Requests that wait for a worker. */
#define MAX_BACKLOG 8192

/* A request whose capability has been verified. */
typedef struct Task Task;
struct Task {
    Stream *stream; /* NULL once the caller has gone */
    StreamRequest outer;
    NodeRequest request;
    Capability capability;

    bool (*work)(Task *task, GError **error);
    Answer answer;
    bool relay_after;
    uint8_t *payload;
    GError *error;
};

static SSL_CTX *tls_context;
static Listener *listener;

static bool relay(Task *task, bool may_connect, GError **error);

static void run_task(void *data)
{
    Task *task = data;
    task->work(task, &task->error);
}

static void finish_task(void *data)
{
    Task *task = data;
    if (task->stream && !task->error && !task->relay_after)
        answer_send(&task->answer, task->stream);
    else if (task->stream && (task->error || !relay(task, false, &task->error)))
        stream_finish(task->stream, task->error);
    answer_clear(&task->answer);
    g_clear_error(&task->error);
    g_free(task->payload);
    g_free(task);
}

static void on_caller_gone(Status status, Bytes payload, void *data)
{
    Task *task = data;
    task->stream = NULL;
}

/*
 * The control plane makes one request about a sandbox's life at a time, but any number of relays
 * may wait for a guest that does not answer.
 */
static bool enqueue(Task *task)
{
    if (task->outer.op == NODE_RELAY)
        return workers_run_in_turn(node.workers, task->request.sandbox, GUEST_MAX_STREAMS, run_task,
                                   finish_task, task);
    bool uploads = task->outer.op == NODE_SUSPEND || task->outer.op == NODE_PUBLISH;
    workers_run(uploads ? node.transfers : node.workers, run_task, finish_task, task);
    return true;
}

/* Goes on with a copy of the task on a worker. The work is done even if the caller leaves. */
static bool start_task(const Task *original, bool (*work)(Task *, GError **), GError **error)
{
    static const StreamHandler handler = {.closed = on_caller_gone};
    if (workers_backlog(node.workers) > MAX_BACKLOG)
        return fail(error, STATUS_EXHAUSTED, "the node has too many requests under way");

    Task *task = g_memdup2(original, sizeof *task);
    task->work = work;
    task->payload = g_memdup2(original->outer.payload.data, original->outer.payload.size);
    task->outer.payload.data = task->payload;
    if (original->request.body.size > 0)
        task->request.body.data =
            task->payload + (original->request.body.data - original->outer.payload.data);
    if (!enqueue(task)) {
        g_free(task->payload);
        g_free(task);
        return fail(error, STATUS_EXHAUSTED, "the sandbox has too many requests under way");
    }
    stream_set_handler(original->stream, &handler, task);
    return true;
}

static JailMember relay_target(const Task *task)
{
    return task->capability.access.purpose == PURPOSE_PORT ? JAIL_GATEWAY : JAIL_BRIDGE;
}

static bool connect_sandbox(Task *task, GError **error)
{
    task->relay_after = true;
    return sandbox_connect(&task->capability.execution, relay_target(task), error);
}

static bool relay(Task *task, bool may_connect, GError **error)
{
    Sandbox sandbox;
    registry_get(task->request.sandbox, &sandbox);
    /* Waiting for its lock puts the refusal behind the report of the crash. */
    if (sandbox.record.crashed && may_connect)
        return start_task(task, connect_sandbox, error);
    if (!sandbox_runs(&sandbox))
        return fail(error, STATUS_REFRESH_ROUTE, "the sandbox does not run on this node");
    if (!capability_match(&task->capability, &sandbox.record.execution, error))
        return false;

    JailMember target = relay_target(task);
    Channel *channel = guest_channel(sandbox.vm, target);
    if (!channel)
        return may_connect ? start_task(task, connect_sandbox, error)
                           : fail(error, STATUS_UNAVAILABLE, "the guest broke its connection");

    /* The gateway gets the capability too, and judges for itself. */
    StreamRequest inner = {(uint8_t)task->request.guest_op, task->outer.id,
                           .payload = task->request.body};
    stream_relay(task->stream, channel, target == JAIL_GATEWAY ? &task->outer : &inner);
    return true;
}

static bool run_lifecycle(Task *task, GError **error)
{
    return lifecycle_serve(task->outer.op, &task->capability.execution, &task->request,
                           &task->answer, error);
}

static bool resize_pool(Task *task, GError **error)
{
    NodePool pool;
    if (!message_decode(&node_pool_schema, task->outer.payload, &pool))
        return fail(error, STATUS_UNSUPPORTED, "the node cannot read the pool's size");
    pool_resize(pool.size);
    return true;
}

static bool run_blob(Task *task, GError **error)
{
    return blob_serve(task->outer.op, task->outer.payload, &task->answer.reply, error);
}

static bool authorise(Task *task, GError **error)
{
    NodeRequest *request = &task->request;
    const Execution *granted = &task->capability.execution;
    Access access = {PURPOSE_LIFECYCLE};
    if (!message_decode(&node_request_schema, task->outer.payload, request))
        return fail(error, STATUS_UNSUPPORTED, "the node cannot read the request");
    if ((task->outer.op == NODE_RELAY && !node_relay_access(request, &access, error)) ||
        !capability_verify(node.verifier, request->capability, access, now_ms(), &task->capability,
                           error))
        return false;
    if (!g_str_equal(granted->sandbox, request->sandbox) || !name_is_valid(request->sandbox))
        return fail(error, STATUS_DENY, "the capability is for another sandbox");
    if (!g_str_equal(granted->node, LOCAL_NODE_NAME) ||
        !g_str_equal(granted->substrate, SUBSTRATE_HOST))
        return fail(error, STATUS_REFRESH_ROUTE, "the capability is for an execution elsewhere");
    return true;
}

/* Returns true once the stream is in other hands. */
static bool dispatch(Task *task, GError **error)
{
    switch (task->outer.op) {
    case NODE_REPORT:
        report_subscribe(task->stream);
        return true;
    case NODE_UPLINK:
        uplink_accept(task->stream);
        return true;
    case NODE_POOL:
        return start_task(task, resize_pool, error);
    case NODE_BLOB_PUT:
    case NODE_BLOB_GET:
    case NODE_BLOB_REMOVE:
        return start_task(task, run_blob, error);
    case NODE_RELAY:
        return authorise(task, error) && relay(task, true, error);
    default:
        return authorise(task, error) && start_task(task, run_lifecycle, error);
    }
}

static void on_request(Stream *stream, const StreamRequest *request, void *unused)
{
    g_autoptr(GError) error = NULL;
    if (!dispatch(&(Task){stream, *request}, &error))
        stream_finish(stream, error);
}

static void on_lost(const GError *error, void *data)
{
    g_autofree Link **link = data;
    link_free(*link);
}

static void on_accepted(int fd, void *unused)
{
    static const LinkHandler handler = {on_request, on_lost};
    Link **link = g_new(Link *, 1);
    *link = link_new(tls_transport_accept(socket_transport_new(fd), tls_context), CHANNEL_CALLEE,
                     LINK_MAX_STREAMS, &handler, link);
}

bool server_start(GError **error)
{
    tls_context =
        tls_mutual_context(NODE_IDENTITY_FILE, LINK_AUTHORITY_FILE, CONTROL_LINK_NAME, error);
    auto_fd int fd = tls_context ? fd_bind_unix(NODE_SOCKET, error) : -1;
    if (fd < 0)
        return false;
    /* The control plane is another user. As on a network, its certificate lets it in. */
    if (chmod(NODE_SOCKET, 0666) < 0 || listen(fd, SOMAXCONN) < 0)
        return fail_errno(error, "cannot listen on " NODE_SOCKET);
    listener = listener_new(g_steal_fd(&fd), on_accepted, NULL);
    return true;
}
