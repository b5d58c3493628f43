#include "control/guest_task.h"

#include "base/error.h"
#include "base/workers.h"
#include "control/guest_call.h"

/* Past this, the guest waits for the worker. */
#define MAX_QUEUED_SIZE (256 * KIB)

typedef struct {
    uint8_t tag;
    size_t size;
    uint8_t payload[];
} Message;

struct GuestTask {
    const char *sandbox;
    GuestOp op;
    const void *request;
    Latch started;
    GuestCall *call; /* the loop's */
    Message *lent;   /* the worker's */

    GMutex mutex;
    GCond changed;
    GQueue messages;
    size_t queued_size;
    bool paused, full, closed;
    Buffer reply;
    GError *error;
};

static void on_message(uint8_t tag, Bytes payload, void *data)
{
    GuestTask *task = data;
    Message *message = g_malloc(sizeof *message + payload.size);
    *message = (Message){tag, payload.size};
    memcpy(message->payload, payload.data, payload.size);

    LOCK_MUTEX(&task->mutex);
    g_queue_push_tail(&task->messages, message);
    task->queued_size += sizeof *message + payload.size;
    if (task->queued_size > MAX_QUEUED_SIZE) {
        task->paused = true;
        guest_call_set_reading(task->call, false);
    }
    g_cond_signal(&task->changed);
}

static void on_writable(void *data)
{
    GuestTask *task = data;
    LOCK_MUTEX(&task->mutex);
    task->full = task->call && !guest_call_writable(task->call);
    g_cond_signal(&task->changed);
}

static void on_closed(Bytes reply, const GError *error, void *data)
{
    GuestTask *task = data;
    LOCK_MUTEX(&task->mutex);
    task->call = NULL;
    task->closed = true;
    task->error = error ? g_error_copy(error) : NULL;
    buffer_append(&task->reply, reply);
    g_cond_signal(&task->changed);
}

static void on_route(Route *route, const GError *error, void *data)
{
    static const GuestCallHandler handler = {on_message, on_writable, on_closed};
    GuestTask *task = data;
    if (error)
        on_closed(NO_BYTES, error, task);
    else
        task->call = guest_call_start(route, task->op, task->request, &handler, task);
    latch_open(&task->started);
}

static void start(void *data)
{
    GuestTask *task = data;
    route_resolve(task->sandbox, on_route, task);
}

GuestTask *guest_task_start(const char *sandbox, GuestOp op, const void *request)
{
    GuestTask *task = g_new(GuestTask, 1);
    *task = (GuestTask){sandbox, op, request};
    loop_post(start, task);
    latch_wait(&task->started);
    return task;
}

static void cancel(void *data)
{
    GuestTask *task = data;
    g_clear_pointer(&task->call, guest_call_cancel);
}

void guest_task_free(GuestTask *task)
{
    loop_call(cancel, task);
    latch_clear(&task->started);
    g_mutex_clear(&task->mutex);
    g_cond_clear(&task->changed);
    g_queue_clear_full(&task->messages, g_free);
    g_free(task->lent);
    buffer_clear(&task->reply);
    g_clear_error(&task->error);
    g_free(task);
}

static void resume(void *data)
{
    GuestTask *task = data;
    if (task->call)
        guest_call_set_reading(task->call, true);
}

uint8_t guest_task_next(GuestTask *task, int64_t deadline, Bytes *payload)
{
    LOCK_MUTEX(&task->mutex);
    if (task->paused && task->queued_size <= MAX_QUEUED_SIZE / 2) {
        task->paused = false;
        loop_post(resume, task);
    }
    while (!task->messages.head && !task->closed)
        if (!g_cond_wait_until(&task->changed, &task->mutex, deadline))
            break;
    g_clear_pointer(&task->lent, g_free);
    if (!task->messages.head || g_get_monotonic_time() >= deadline)
        return 0;
    task->lent = g_queue_pop_head(&task->messages);
    task->queued_size -= sizeof *task->lent + task->lent->size;
    *payload = BYTES(task->lent->payload, task->lent->size);
    return task->lent->tag;
}

typedef struct {
    GuestTask *task;
    GuestTag tag;
    Bytes payload;
} Sending;

static void send_message(void *data)
{
    const Sending *sending = data;
    if (sending->task->call)
        guest_call_send(sending->task->call, sending->tag, sending->payload);
    on_writable(sending->task);
}

bool guest_task_send(GuestTask *task, GuestTag tag, Bytes payload, int64_t deadline)
{
    loop_call(send_message, &(Sending){task, tag, payload});
    LOCK_MUTEX(&task->mutex);
    while (task->full && !task->closed)
        if (!g_cond_wait_until(&task->changed, &task->mutex, deadline))
            return false;
    return !task->closed;
}

bool guest_task_ended(GuestTask *task)
{
    LOCK_MUTEX(&task->mutex);
    return task->closed && !task->messages.head;
}

bool guest_task_result(GuestTask *task, const Schema *schema, void *reply, GError **error)
{
    if (!guest_task_ended(task))
        return fail(error, STATUS_TIMEOUT, "the guest does not answer");
    if (task->error)
        return fail(error, error_status(task->error), "%s", task->error->message);
    return !schema || message_decode(schema, buffer_bytes(&task->reply), reply) ||
           fail(error, STATUS_INTERNAL, "the guest's answer is malformed");
}
