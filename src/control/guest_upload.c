/* The worker hands the loop one step at a time, and sleeps until the call can take the next. */
#include "control/guest_upload.h"

#include "base/error.h"
#include "base/workers.h"
#include "control/guest_call.h"

#define STALL_SECONDS 300

struct GuestUpload {
    const char *sandbox;
    GuestOp op;
    const void *request;
    Bytes data;

    /* The loop's own. */
    GuestCall *call;
    Timer *timer;
    bool ready, ended;
    GError *error;
    Latch *waiter;
    GError **waiter_error;
};

typedef struct {
    GuestUpload *upload;
    void (*take)(GuestUpload *upload);
    Latch done;
    GError *error;
} Step;

static void wake(GuestUpload *upload)
{
    if (!upload->waiter)
        return;
    timer_stop(upload->timer);
    *upload->waiter_error = upload->error ? g_error_copy(upload->error) : NULL;
    latch_open(g_steal_pointer(&upload->waiter));
}

static void on_closed(Bytes reply, const GError *error, void *data)
{
    GuestUpload *upload = data;
    upload->call = NULL;
    if (error)
        upload->error = g_error_copy(error);
    else if (!upload->ended)
        fail(&upload->error, STATUS_INTERNAL, "the guest answered before it had all the data");
    wake(upload);
}

static void give_up(GuestUpload *upload, Status status, const char *message)
{
    g_autoptr(GError) error = g_error_new_literal(SPACE_ERROR, status, message);
    guest_call_cancel(upload->call);
    on_closed(NO_BYTES, error, upload);
}

static void on_stall(void *upload)
{
    give_up(upload, STATUS_TIMEOUT, "the guest takes no more data");
}

static void on_writable(void *data)
{
    GuestUpload *upload = data;
    if (upload->ready && !upload->ended && guest_call_writable(upload->call))
        wake(upload);
}

static void on_message(uint8_t tag, Bytes payload, void *data)
{
    GuestUpload *upload = data;
    if (tag != TAG_READY || upload->ready) {
        give_up(upload, STATUS_INTERNAL, "the guest's answer is malformed");
        return;
    }
    upload->ready = true;
    on_writable(upload);
}

static void on_route(Route *route, const GError *error, void *data)
{
    static const GuestCallHandler handler = {on_message, on_writable, on_closed};
    GuestUpload *upload = data;
    if (error) {
        on_closed(NO_BYTES, error, upload);
        return;
    }
    upload->call = guest_call_start(route, upload->op, upload->request, &handler, upload);
    timer_start(upload->timer, STALL_SECONDS * 1000);
}

static void open_call(GuestUpload *upload)
{
    upload->timer = timer_new(on_stall, upload);
    route_resolve(upload->sandbox, on_route, upload);
}

static void send_data(GuestUpload *upload)
{
    timer_start(upload->timer, STALL_SECONDS * 1000);
    guest_call_send(upload->call, TAG_DATA, upload->data);
    on_writable(upload);
}

static void send_end(GuestUpload *upload)
{
    timer_start(upload->timer, STALL_SECONDS * 1000);
    guest_call_send(upload->call, TAG_END, NO_BYTES);
    upload->ended = true;
}

static void begin_step(void *data)
{
    Step *step = data;
    GuestUpload *upload = step->upload;
    upload->waiter = &step->done;
    upload->waiter_error = &step->error;
    if (upload->error)
        wake(upload);
    else
        step->take(upload);
}

static bool run_step(GuestUpload *upload, void (*take)(GuestUpload *upload), GError **error)
{
    Step step = {upload, take};
    loop_post(begin_step, &step);
    latch_wait(&step.done);
    latch_clear(&step.done);
    if (step.error)
        g_propagate_error(error, step.error);
    return !step.error;
}

GuestUpload *guest_upload_start(const char *sandbox, GuestOp op, const void *request,
                                GError **error)
{
    g_autoptr(GuestUpload) upload = g_new(GuestUpload, 1);
    *upload = (GuestUpload){sandbox, op, request};
    return run_step(upload, open_call, error) ? g_steal_pointer(&upload) : NULL;
}

bool guest_upload_send(GuestUpload *upload, Bytes bytes, GError **error)
{
    upload->data = bytes;
    return run_step(upload, send_data, error);
}

bool guest_upload_finish(GuestUpload *upload, GError **error)
{
    return run_step(upload, send_end, error);
}

static void release(void *data)
{
    GuestUpload *upload = data;
    g_clear_pointer(&upload->call, guest_call_cancel);
    timer_free(upload->timer);
    g_clear_error(&upload->error);
    g_free(upload);
}

void guest_upload_free(GuestUpload *upload)
{
    loop_post(release, upload);
}
