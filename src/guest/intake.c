#include "guest/intake.h"

#include "guest/port.h"

#define MAX_BACKLOG (2 * CHANNEL_CHUNK)

static void clear(Errand *errand)
{
    Intake *intake = (Intake *)errand;
    intake->steps->clear(intake);
    intake->needs_clearing = false;
}

static void take(Errand *errand)
{
    Intake *intake = (Intake *)errand;
    Bytes bytes = buffer_bytes(&intake->taking);
    if (intake->steps->take(intake, bytes, &errand->failure) && intake->last) {
        intake->finished = intake->steps->finish(intake, &errand->failure);
        clear(errand);
    }
    buffer_consume(&intake->taking, bytes.size);
}

static void begin(Errand *errand)
{
    Intake *intake = (Intake *)errand;
    intake->needs_clearing = true;
    if (intake->steps->begin(intake, &errand->failure) && intake->last)
        take(errand);
}

static void end(Intake *intake)
{
    if (!intake->finished)
        call_leave_ledger(intake->errand.call);
    buffer_clear(&intake->received);
    buffer_clear(&intake->taking);
    errand_end(intake);
}

static void pump(void *data)
{
    Intake *intake = data;
    Errand *errand = &intake->errand;
    if (errand->busy)
        return;

    Stream *stream = errand->call->stream;
    if (intake->finished || errand->failure.status || (!stream && !intake->ended)) {
        if (intake->needs_clearing)
            errand_continue(errand, clear);
        else
            end(intake);
        return;
    }

    if (stream && !intake->announced)
        stream_send(stream, TAG_READY, NO_BYTES);
    intake->announced = true;
    if (buffer_size(&intake->received) == 0 && !intake->ended)
        return;
    Buffer emptied = intake->taking;
    intake->taking = intake->received;
    intake->received = emptied;
    intake->last = intake->ended;
    errand_continue(errand, take);
    if (stream)
        stream_set_reading(stream, true);
}

static void on_message(void *data, uint8_t tag, Bytes payload)
{
    Intake *intake = data;
    Call *call = intake->errand.call;
    if (intake->ended || (tag != TAG_DATA && tag != TAG_END)) {
        call_reject_message(call, tag);
        return;
    }
    port_note_activity();
    buffer_append(&intake->received, payload);
    intake->ended = tag == TAG_END;
    if (buffer_size(&intake->received) >= MAX_BACKLOG)
        stream_set_reading(call->stream, false);
    pump(intake);
}

/* One that was cut may be sent again while this one is still cleared away. */
static void on_lost(void *data, Status status)
{
    Intake *intake = data;
    if (!intake->ended)
        call_leave_ledger(intake->errand.call);
    pump(intake);
}

void intake_start(Intake *intake, Call *call, GuestPath given, const IntakeSteps *steps,
                  bool complete)
{
    static const CallHandler handler = {.message = on_message, .lost = on_lost};
    intake->steps = steps;
    intake->ended = intake->last = complete;
    call_set_handler(call, &handler, intake);
    errand_start(&intake->errand, call, given, begin, pump);
}
