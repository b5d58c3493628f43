/*
 * One request to a guest, as wire/guest.h describes them. This signs for it, finds its node, and
 * repairs the route once if the node says that it is stale. A feed of output or events goes on
 * where it was if its stream is lost, for as long as the same execution runs. Belongs to the loop.
 */
#pragma once

#include "control/route.h"

typedef struct GuestCall GuestCall;

/* Handlers never run from inside a call made here. Their bytes are the guest's: trust none. */
typedef struct {
    /* NULL if the op has no messages. */
    void (*message)(uint8_t tag, Bytes payload, void *data);
    /* Optional. guest_call_writable() has become true. */
    void (*writable)(void *data);
    /*
     * The call has ended and is gone. The error's message is valid UTF-8. STATUS_NO_SANDBOX and
     * STATUS_DISCONNECTED mean that the sandbox, or the way to it, is gone.
     */
    void (*closed)(Bytes reply, const GError *error, void *data);
} GuestCallHandler;

/* `request` is the op's struct, or NULL; it is encoded at once. Never fails here. */
GuestCall *guest_call_start(Route *route, GuestOp op, const void *request,
                            const GuestCallHandler *handler, void *data);

/* Only after the guest's TAG_READY. Any size; it is queued while the call is not writable. */
void guest_call_send(GuestCall *call, GuestTag tag, Bytes payload);
bool guest_call_writable(const GuestCall *call);

/* While not reading, up to a window of messages, and the close, may still arrive. */
void guest_call_set_reading(GuestCall *call, bool reading);

/* Ends and frees the call, also from its own `message` or `writable`. No handler runs after. */
void guest_call_cancel(GuestCall *call);

/* For NodesHandler: sends the calls that have waited for a node. */
void guest_call_resume_waiting(void);
