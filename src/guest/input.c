#include "guest/input.h"

#include "guest/loop.h"

/* A call's data joins the queue while less than this is in it. */
#define QUEUE_LIMIT (256 * KIB)
/* For all processes together, queued or waiting. */
#define TOTAL_LIMIT (24 * MIB)
/* So much always gets through: other processes' backlog must not block a keystroke. */
#define SMALL_INPUT (4 * KIB)

struct Input {
    Poller poller;
    Buffer queue;
    List waiting;
    bool closing;
};

static size_t total;

static void stop_waiting(Call *call)
{
    total -= call->request.input.data.size;
    link_remove(&call->link);
}

static void shut(Input *input)
{
    if (input->poller.fd >= 0)
        close(poller_stop(&input->poller));
    input->closing = true;
    total -= buffer_size(&input->queue);
    buffer_clear(&input->queue);
}

static void write_queue(Input *input)
{
    while (input->poller.writable && buffer_size(&input->queue) > 0) {
        Bytes bytes = buffer_bytes(&input->queue);
        ssize_t written = write(input->poller.fd, bytes.data, bytes.size);
        if (written >= 0) {
            buffer_consume(&input->queue, (size_t)written);
            total -= (size_t)written;
        } else if (errno == EAGAIN) {
            input->poller.writable = false;
        } else {
            shut(input);
        }
    }
    if (buffer_size(&input->queue) > 0)
        return;
    buffer_clear(&input->queue);
    if (input->closing)
        shut(input);
}

static void accept_call(Input *input, Call *call)
{
    const GuestInput *request = &call->request.input;
    stop_waiting(call);
    if (input->closing && request->data.size > 0) {
        call_fail(call, STATUS_CONFLICT, "the standard input of the process is closed");
        return;
    }
    buffer_append(&input->queue, request->data);
    total += request->data.size;
    input->closing |= request->close;
    call_succeed(call);
}

static void pump(void *data)
{
    Input *input = data;
    write_queue(input);
    while (input->waiting.first && (input->closing || buffer_size(&input->queue) < QUEUE_LIMIT)) {
        accept_call(input, LIST_HEAD_ITEM(&input->waiting, Call, link));
        write_queue(input);
    }
}

static void on_lost(void *data, Status status)
{
    Call *call = data;
    stop_waiting(call);
    call_leave_ledger(call);
    call_free(call);
}

void input_add(Input *input, Call *call)
{
    static const CallHandler handler = {.lost = on_lost};
    size_t size = call->request.input.data.size;
    if (total + size > TOTAL_LIMIT && size + buffer_size(&input->queue) > SMALL_INPUT) {
        call_leave_ledger(call);
        call_fail(call, STATUS_EXHAUSTED, "too much input waits for processes that do not read it");
        return;
    }
    total += size;
    call_set_handler(call, &handler, call);
    list_append(&input->waiting, &call->link);
    pump(input);
}

Input *input_new(int fd)
{
    if (fd < 0)
        return NULL;
    Input *input = NEW(Input);
    poller_start(&input->poller, fd, EPOLLOUT, pump, input);
    return input;
}

void input_free(Input *input)
{
    if (!input)
        return;
    shut(input);
    pump(input);
    free(input);
}

int input_descriptor(const Input *input)
{
    return input->poller.fd;
}
