/*
 * One request, from its arrival to its reply. It outlives its stream: what has begun is finished,
 * and the reply is kept for a host that asks again.
 */
#pragma once

#include "guest/failure.h"
#include "guest/list.h"
#include "wire/channel.h"
#include "wire/guest.h"
#include "wire/volume.h"

typedef struct Call Call;

/* All are optional. */
typedef struct {
    void (*message)(void *data, uint8_t tag, Bytes payload);
    void (*writable)(void *data);
    /* The stream has gone. The call must still be ended. */
    void (*lost)(void *data, Status status);
} CallHandler;

typedef union {
    GuestActivate activate;
    GuestQuiesce quiesce;
    GuestThaw thaw;
    GuestPing ping;
    GuestStart start;
    GuestAttach attach;
    GuestInput input;
    GuestSignal signal;
    GuestResize resize;
    GuestPath path;
    GuestRead read;
    GuestWrite write;
    GuestList list;
    GuestMove move;
    GuestUnpack unpack;
    GuestWatch watch;
    GuestWatcher watcher;
    GuestDial dial;
    GuestMounts mounts;
    GuestServe serve;
} Request;

struct Call {
    Stream *stream; /* NULL once it is lost */
    uint8_t op;
    uint64_t request_id;
    uint64_t id; /* the same, once it is in the ledger; else 0 */
    uint32_t window;
    Request request; /* borrows from `payload` */
    const CallHandler *handler;
    void *data;
    Link link; /* for whoever makes it wait */
    uint8_t payload[];
};

/* NULL if the request is malformed. The call has no stream yet. */
Call *call_new(const StreamRequest *request, const Schema *schema);
/* Gives the call a stream, and fails the one that it had. */
void call_adopt(Call *call, Stream *stream);
void call_set_handler(Call *call, const CallHandler *handler, void *data);

/* Does nothing once the stream is lost. */
void call_send(Call *call, uint8_t tag, const Schema *schema, const void *message);
/* Fails the stream for a message that has no place on it, and then reports it as lost. */
void call_reject_message(Call *call, uint8_t tag);
/* The request has had no effect, so its ID may run again. */
void call_leave_ledger(Call *call);

/* Each of these frees the call. */
void call_end(Call *call, Status status, Bytes reply);
void call_succeed(Call *call);
void call_reply(Call *call, const Schema *schema, const void *message);
void call_fail(Call *call, Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Fails if `failure` is one, and otherwise replies. */
void call_conclude(Call *call, const Failure *failure, Bytes reply);
/* Leaves the stream, if any, and the ledger's entry to whoever has taken them over. */
void call_free(Call *call);
