#include "control/intake.h"

#include <inttypes.h>

#include "base/error.h"
#include "control/control.h"
#include "wire/blob.h"

typedef struct {
    HttpExchange *exchange;
    const IntakeHandler *handler;
    void *data;
    uint64_t limit, size;
    Buffer arrived; /* fills while the worker has the piece before */
    bool begun, working, whole;
    GError *fault; /* of the request */

    /* The worker's, while `working`. */
    Buffer piece;
    uint64_t index;
    bool last;
    GError *error;
} Intake;

static void advance(Intake *intake);

static void run_begin(void *data)
{
    Intake *intake = data;
    intake->handler->begin(intake->data, &intake->error);
}

static void run_piece(void *data)
{
    Intake *intake = data;
    Bytes piece = buffer_bytes(&intake->piece);
    if (piece.size > 0)
        intake->handler->piece(intake->index++, piece, intake->data, &intake->error);
    if (intake->last && !intake->error)
        intake->handler->end(intake->size, intake->data, &intake->error);
    buffer_consume(&intake->piece, piece.size);
}

static void on_worked(void *data)
{
    Intake *intake = data;
    intake->working = false;
    intake->begun = true;
    advance(intake);
}

static void finish(Intake *intake)
{
    static const HttpHandler none = {0};
    http_exchange_set_handler(intake->exchange, &none, NULL);
    intake->handler->done(intake->exchange,
                          intake->error || intake->last ? intake->error : intake->fault,
                          intake->data);
    buffer_clear(&intake->arrived);
    buffer_clear(&intake->piece);
    g_clear_error(&intake->fault);
    g_clear_error(&intake->error);
    g_free(intake);
}

static void advance(Intake *intake)
{
    if (!intake->working && (intake->error || intake->fault || intake->last)) {
        finish(intake);
        return;
    }
    Bytes arrived = buffer_bytes(&intake->arrived);
    if (!intake->working && (intake->whole || arrived.size >= BLOB_PIECE_SIZE)) {
        size_t size = MIN(arrived.size, BLOB_PIECE_SIZE);
        buffer_append(&intake->piece, BYTES(arrived.data, size));
        buffer_consume(&intake->arrived, size);
        intake->last = intake->whole && size == arrived.size;
        intake->working = true;
        workers_run(control.blobs, run_piece, on_worked, intake);
    }
    http_set_reading(intake->exchange, intake->begun && !intake->fault &&
                                           buffer_size(&intake->arrived) < BLOB_PIECE_SIZE);
}

static void check_size(Intake *intake, uint64_t size)
{
    if (size > intake->limit && !intake->fault)
        fail(&intake->fault, STATUS_TOO_LARGE, "the upload is larger than %" PRIu64 " MiB",
             intake->limit / MIB);
}

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    Intake *intake = data;
    intake->size += bytes.size;
    check_size(intake, intake->size);
    buffer_append(&intake->arrived, bytes);
    advance(intake);
}

static void on_end(HttpExchange *exchange, void *data)
{
    Intake *intake = data;
    intake->whole = true;
    advance(intake);
}

static void on_failed(HttpExchange *exchange, const GError *error, void *data)
{
    Intake *intake = data;
    if (!intake->fault)
        fail(&intake->fault, STATUS_CANCELLED, "the upload was cut off: %s", error->message);
    advance(intake);
}

void intake_start(HttpExchange *exchange, uint64_t limit, const IntakeHandler *handler, void *data)
{
    static const HttpHandler http_handler = {.body = on_body, .end = on_end, .failed = on_failed};
    Intake *intake = g_new(Intake, 1);
    *intake = (Intake){exchange, handler, data, limit, .working = true};
    check_size(intake, (uint64_t)MAX(http_incoming(exchange)->length, 0));
    http_set_reading(exchange, false);
    http_exchange_set_handler(exchange, &http_handler, intake);
    workers_run(control.blobs, run_begin, on_worked, intake);
}
