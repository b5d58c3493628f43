#include "control/uplink.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/sealed.h"
#include "control/control.h"
#include "control/egress/audit.h"
#include "control/egress/inject.h"
#include "control/egress/leaves.h"
#include "control/egress/network.h"
#include "control/volume/serve.h"
#include "wire/tunnel.h"

#define THREADS 16
#define MAX_WAITING_OF_SANDBOX 4096

/* What an op waits on. Each has its own threads, so that a slow one delays no other. */
typedef enum {
    WAITS_ON_DATABASE,
    WAITS_ON_CUSTODY,
    WAITS_ON_BLOBS,
} Wait;

static const unsigned threads_of_sandbox[] = {
    [WAITS_ON_DATABASE] = 4, [WAITS_ON_CUSTODY] = 4, [WAITS_ON_BLOBS] = 8};

static const struct {
    UplinkHandler *handle;
    Wait wait;
    bool even_ended;   /* also for an execution that is over */
    bool needs_caller; /* one who has gone has no use for the answer, or will ask again */
} ops[UINT8_MAX + 1] = {
    [UPLINK_AUDIT] = {audit_receive, .even_ended = true},
    [UPLINK_CERTIFICATE] = {leaves_issue, .needs_caller = true},
    [UPLINK_CREDENTIALS] = {inject_answer, WAITS_ON_CUSTODY, .needs_caller = true},
    [UPLINK_VOLUME] = {volume_serve_guest, WAITS_ON_BLOBS, .needs_caller = true},
    [UPLINK_POLICY] = {network_send, .needs_caller = true},
};

typedef struct {
    Link *link;
    const char *node;
} Uplink;

typedef struct {
    Stream *stream; /* NULL once the caller has gone */
    const char *node;
    uint8_t op;
    _Atomic(GBytes *) payload; /* until a worker takes it, or it is dropped */
    UplinkRequest request;     /* borrows from `payload` */
    Buffer reply;
    GError *error;
} Task;

/* A guest already runs while the step that starts it is still on record. */
static bool is_current(const Sandbox *sandbox, const Execution *execution)
{
    Execution next = sandbox->execution;
    next.generation++;
    next.activation = sandbox->attempt;
    return sandbox->state != STATE_DELETED &&
           (execution_equal(execution, &sandbox->execution) ||
            (state_is_step(sandbox->state) && execution_equal(execution, &next)));
}

static bool answer(Task *task, GError **error)
{
    const UplinkRequest *request = &task->request;
    g_autoptr(Sandbox) sandbox = store_get(request->execution.sandbox, error);
    if (!sandbox)
        return false;
    if (!g_str_equal(request->execution.node, task->node) ||
        !(ops[task->op].even_ended || is_current(sandbox, &request->execution)))
        return fail(error, STATUS_DENY, "this execution of the sandbox has been replaced");
    return ops[task->op].handle(sandbox, request->body, &task->reply, error);
}

static void run_task(void *data)
{
    Task *task = data;
    g_autoptr(GBytes) payload = atomic_exchange(&task->payload, NULL);
    if (payload && answer(task, &task->error) && buffer_size(&task->reply) > CHANNEL_MAX_PAYLOAD)
        fail(&task->error, STATUS_TOO_LARGE, "the answer is too large");
}

static void finish_task(void *data)
{
    g_autofree Task *task = data;
    if (task->stream && task->error)
        stream_finish(task->stream, task->error);
    else if (task->stream)
        stream_close(task->stream, STATUS_OK, buffer_bytes(&task->reply));
    secret_buffer_clear(&task->reply);
    g_clear_error(&task->error);
}

static void on_caller_gone(Status status, Bytes payload, void *data)
{
    Task *task = data;
    task->stream = NULL;
    /* A guest that asks and cancels is within its node's limit, and could fill the queue. */
    if (ops[task->op].needs_caller)
        g_bytes_unref(atomic_exchange(&task->payload, NULL));
}

static Workers *workers_for(Wait wait)
{
    static Workers *own[WAITS_ON_BLOBS];
    if (wait == WAITS_ON_BLOBS)
        return control.blobs;
    if (!own[wait])
        own[wait] = workers_new(THREADS);
    return own[wait];
}

static bool start_task(Task *task, GError **error)
{
    if (!ops[task->op].handle ||
        !message_decode(&uplink_request_schema, bytes_of_gbytes(task->payload), &task->request))
        return fail(error, STATUS_UNSUPPORTED, "the control plane cannot read request %u",
                    task->op);
    Wait wait = ops[task->op].wait;
    return workers_run_abreast(workers_for(wait), task->request.execution.sandbox,
                               threads_of_sandbox[wait], MAX_WAITING_OF_SANDBOX, run_task,
                               finish_task, task) ||
           fail(error, STATUS_EXHAUSTED, "the sandbox has too many requests under way");
}

static void on_request(Stream *stream, const StreamRequest *request, void *data)
{
    static const StreamHandler handler = {.closed = on_caller_gone};
    Uplink *uplink = data;
    Task *task = g_new(Task, 1);
    *task = (Task){stream, uplink->node, request->op,
                   g_bytes_new(request->payload.data, request->payload.size)};
    stream_set_handler(stream, &handler, task);
    if (!start_task(task, &task->error)) {
        g_bytes_unref(task->payload);
        finish_task(task);
    }
}

static void on_lost(const GError *error, void *data)
{
    g_autofree Uplink *uplink = data;
    link_free(uplink->link);
}

void uplink_serve(Channel *channel, const char *node)
{
    static const LinkHandler handler = {on_request, on_lost};
    Uplink *uplink = g_new(Uplink, 1);
    uplink->node = node;
    uplink->link = tunnel_open(channel, NODE_UPLINK, CHANNEL_CALLEE, &handler, uplink);
    if (!uplink->link)
        g_free(uplink);
}
