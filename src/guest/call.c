#include "guest/call.h"

#include <stdarg.h>
#include <stdio.h>

#include "guest/ledger.h"

static const CallHandler no_handler;

Call *call_new(const StreamRequest *request, const Schema *schema)
{
    Bytes payload = request->payload;
    Call *call = allocated(malloc(sizeof *call + payload.size));
    *call = (Call){.op = request->op, .window = request->window, .handler = &no_handler};
    memcpy(call->payload, payload.data, payload.size);
    if (schema ? message_decode(schema, BYTES(call->payload, payload.size), &call->request)
               : payload.size == 0)
        return call;
    free(call);
    return NULL;
}

static void on_closed(Status status, Bytes payload, void *data)
{
    Call *call = data;
    call->stream = NULL;
    if (call->handler->lost)
        call->handler->lost(call->data, status);
}

void call_reject_message(Call *call, uint8_t tag)
{
    stream_fail(call->stream, STATUS_INVALID, "a message with tag %u is out of place", tag);
    on_closed(STATUS_INVALID, NO_BYTES, call);
}

static void on_message(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    Call *call = data;
    if (call->handler->message)
        call->handler->message(call->data, tag, payload);
    else
        call_reject_message(call, tag);
}

static void on_writable(Stream *stream, void *data)
{
    Call *call = data;
    if (call->handler->writable)
        call->handler->writable(call->data);
}

void call_adopt(Call *call, Stream *stream)
{
    static const StreamHandler handler = {on_message, on_writable, on_closed};
    if (call->stream)
        stream_fail(call->stream, STATUS_CONFLICT, "the request was repeated on another stream");
    call->stream = stream;
    stream_set_handler(stream, &handler, call);
}

void call_set_handler(Call *call, const CallHandler *handler, void *data)
{
    call->handler = handler;
    call->data = data;
}

void call_send(Call *call, uint8_t tag, const Schema *schema, const void *message)
{
    auto_buffer Buffer buffer = {0};
    if (call->stream)
        stream_send(call->stream, tag, message_encode(schema, message, &buffer));
}

void call_leave_ledger(Call *call)
{
    ledger_erase(call->id);
    call->id = 0;
}

void call_free(Call *call)
{
    link_remove(&call->link);
    free(call);
}

void call_end(Call *call, Status status, Bytes reply)
{
    if (call->stream)
        stream_close(call->stream, status, reply);
    ledger_record(call->id, (LedgerEntry){.op = call->op, .status = status, .reply = reply});
    call_free(call);
}

void call_succeed(Call *call)
{
    call_end(call, STATUS_OK, NO_BYTES);
}

void call_reply(Call *call, const Schema *schema, const void *message)
{
    auto_buffer Buffer buffer = {0};
    call_end(call, STATUS_OK, message_encode(schema, message, &buffer));
}

void call_fail(Call *call, Status status, const char *format, ...)
{
    Failure failure = {.status = status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure.message, sizeof failure.message, format, arguments);
    va_end(arguments);
    call_conclude(call, &failure, NO_BYTES);
}

void call_conclude(Call *call, const Failure *failure, Bytes reply)
{
    call_end(call, failure->status, failure->status ? bytes_of_text(failure->message) : reply);
}
