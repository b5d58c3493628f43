#include "guest/dispatch.h"

#include "guest/dial.h"
#include "guest/feed.h"
#include "guest/file.h"
#include "guest/journal.h"
#include "guest/ledger.h"
#include "guest/lifecycle.h"
#include "guest/metrics.h"
#include "guest/ping.h"
#include "guest/port.h"
#include "guest/process.h"
#include "guest/volume.h"
#include "guest/watch.h"

static void report_logs(Call *call)
{
    journal_send(call->stream);
    call_succeed(call);
}

static void (*const servers[UINT8_MAX + 1])(Call *call) = {
    [GUEST_ACTIVATE] = lifecycle_activate,
    [GUEST_IDENTIFY] = lifecycle_identify,
    [GUEST_QUIESCE] = lifecycle_quiesce,
    [GUEST_PING] = ping_start,
    [GUEST_THAW] = lifecycle_thaw,
    [GUEST_STATUS] = lifecycle_status,
    [GUEST_METRICS] = metrics_report,
    [GUEST_LOGS] = report_logs,
    [GUEST_PROCESS_START] = process_start,
    [GUEST_PROCESS_ATTACH] = process_attach,
    [GUEST_PROCESS_LIST] = process_list,
    [GUEST_PROCESS_INPUT] = process_input,
    [GUEST_PROCESS_SIGNAL] = process_signal,
    [GUEST_PROCESS_RESIZE] = process_resize,
    [GUEST_FILE_READ] = file_read,
    [GUEST_FILE_WRITE] = file_write,
    [GUEST_FILE_STAT] = file_stat,
    [GUEST_FILE_LIST] = file_list,
    [GUEST_FILE_MAKE_DIR] = file_make_folder,
    [GUEST_FILE_MOVE] = file_move,
    [GUEST_FILE_REMOVE] = file_remove,
    [GUEST_FILE_UNPACK] = file_unpack,
    [GUEST_WATCH_START] = watch_start,
    [GUEST_WATCH_CREATE] = watch_start,
    [GUEST_WATCH_POLL] = watch_poll,
    [GUEST_WATCH_REMOVE] = watch_remove,
    [GUEST_DIAL] = dial_start,
    [GUEST_VOLUME_MOUNT] = volumes_mount,
    [GUEST_VOLUME_SERVE] = volumes_serve,
};

/* Whoever repeats a request without a cursor has seen nothing of it yet. */
static GuestCursor cursor_of_repeat(const Call *call)
{
    GuestCursor cursor =
        call->op == GUEST_PROCESS_START ? call->request.start.cursor : call->request.watch.cursor;
    return (GuestCursor){.resume = true, .position = cursor.resume ? cursor.position : 0};
}

static void repeat(Call *call, const LedgerEntry *first)
{
    if (first->op != call->op) {
        call_fail(call, STATUS_INVALID, "the request's ID was used for another kind of request");
    } else if (first->feed) {
        feed_attach(first->feed, call, cursor_of_repeat(call));
    } else if (!first->call) {
        call_end(call, first->status, first->reply);
    } else if (call->op == GUEST_FILE_UNPACK ||
               (call->op == GUEST_FILE_WRITE && !call->request.write.complete)) {
        /* Its content would be sent again, into the middle of the first attempt's. */
        call_fail(call, STATUS_CONFLICT, "the same upload is still under way");
    } else {
        call_adopt(first->call, call->stream);
        call_free(call);
    }
}

static void serve(Call *call)
{
    const GuestOpInfo *info = guest_op_info(call->op);
    if (info->purpose != PURPOSE_LIFECYCLE && info->purpose != PURPOSE_OBSERVE) {
        if (!lifecycle_is_awake()) {
            call_fail(call, STATUS_UNAVAILABLE, "the sandbox is not active");
            return;
        }
        port_note_activity();
    }
    if (!info->repeatable) {
        const LedgerEntry *first = ledger_find(call->request_id);
        if (first) {
            repeat(call, first);
            return;
        }
        call->id = call->request_id;
        ledger_record(call->id, (LedgerEntry){.op = call->op, .call = call});
    }
    servers[call->op](call);
}

void dispatch_request(Stream *stream, const StreamRequest *request, void *unused)
{
    const GuestOpInfo *info = guest_op_info(request->op);
    if (!info || !servers[request->op]) {
        stream_fail(stream, STATUS_UNSUPPORTED, "this sandbox's daemon does not know request %u",
                    request->op);
        return;
    }
    Call *call = call_new(request, info->request);
    if (!call) {
        stream_fail(stream, STATUS_INVALID, "request %u is malformed", request->op);
        return;
    }
    call->request_id = request->id;
    call_adopt(call, stream);
    if (info->purpose == PURPOSE_LIFECYCLE || !lifecycle_postpone(call, serve))
        serve(call);
}
