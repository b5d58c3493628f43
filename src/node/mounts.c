#include "node/mounts.h"

#include <errno.h>

#include "base/error.h"
#include "base/log.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/sandbox.h"
#include "node/uplink.h"
#include "wire/volume.h"

#define RECONNECT_MS 100

typedef struct Relay Relay;

typedef struct {
    Relay *relay;
    bool busy;
    Stream *upstream; /* while the control plane has the request */
    Buffer reply;     /* while the guest has no room for it */
} Slot;

struct Relay {
    Execution execution;
    GuestServe request;
    Vm *vm; /* only until the stream is open */
    Stream *stream;
    Timer *timer;
    Slot slots[VOLUME_SLOTS];
};

static void deliver(Stream *stream, void *data)
{
    Relay *relay = data;
    for (uint8_t i = 0; i < VOLUME_SLOTS && stream_writable(stream); i++) {
        Slot *slot = &relay->slots[i];
        if (slot->busy && !slot->upstream) {
            stream_send(stream, i, buffer_bytes(&slot->reply));
            buffer_clear(&slot->reply);
            slot->busy = false;
        }
    }
}

static void on_reply(Status status, Bytes payload, void *data)
{
    Slot *slot = data;
    slot->upstream = NULL;
    if (status == STATUS_OK)
        buffer_append(&slot->reply, payload);
    else
        message_encode(&volume_reply_schema,
                       &(VolumeReply){status == STATUS_DISCONNECTED ? EAGAIN : EIO}, &slot->reply);
    deliver(slot->relay->stream, slot->relay);
}

static void clear_slots(Relay *relay)
{
    for (Slot *slot = relay->slots; slot < relay->slots + VOLUME_SLOTS; slot++) {
        if (slot->upstream)
            stream_close(slot->upstream, STATUS_CANCELLED, NO_BYTES);
        buffer_clear(&slot->reply);
    }
}

static void on_request(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    static const StreamHandler handler = {.closed = on_reply};
    Relay *relay = data;
    if (tag >= VOLUME_SLOTS || relay->slots[tag].busy || payload.size > VOLUME_MAX_MESSAGE) {
        stream_close(stream, STATUS_CANCELLED, NO_BYTES);
        clear_slots(relay);
        g_free(relay);
        return;
    }
    Slot *slot = &relay->slots[tag];
    *slot =
        (Slot){relay, true, uplink_open(UPLINK_VOLUME, &relay->execution, payload, &handler, slot)};
    if (!slot->upstream)
        on_reply(STATUS_DISCONNECTED, NO_BYTES, slot);
}

static void serve(Vm *vm, const Execution *execution, bool branched);
static void await_reconnection(void *data);

static void reconnect(void *data)
{
    Relay *relay = data;
    LOCK_NAME(relay->execution.sandbox);
    Sandbox sandbox;
    g_autoptr(GError) error = NULL;
    if (sandbox_get_running(&relay->execution, &sandbox, &error))
        serve(sandbox.vm, &relay->execution, false);
    if (error_status(error) == STATUS_UNAVAILABLE)
        loop_post(await_reconnection, relay);
    else
        g_free(relay);
}

static void on_timer(void *data)
{
    Relay *relay = data;
    timer_free(relay->timer);
    workers_run(node.workers, reconnect, NULL, relay);
}

static void await_reconnection(void *data)
{
    Relay *relay = data;
    relay->timer = timer_new(on_timer, relay);
    timer_start(relay->timer, RECONNECT_MS);
}

/* The guest itself closes the stream when it has no mounts, or has a newer stream. */
static void on_closed(Status status, Bytes payload, void *relay)
{
    clear_slots(relay);
    if (status == STATUS_DISCONNECTED)
        await_reconnection(relay);
    else
        g_free(relay);
}

static void open_stream(void *data)
{
    static const StreamHandler handler = {on_request, deliver, on_closed};
    Relay *relay = data;
    auto_buffer Buffer buffer = {0};
    StreamRequest request = {GUEST_VOLUME_SERVE, .window = CHANNEL_MAX_WINDOW,
                             message_encode(&guest_serve_schema, &relay->request, &buffer)};
    Channel *channel = guest_channel(relay->vm, JAIL_BRIDGE);
    relay->stream = channel ? stream_open(channel, &request, &handler, relay) : NULL;
    if (!relay->stream)
        await_reconnection(relay);
}

static void serve(Vm *vm, const Execution *execution, bool branched)
{
    Relay *relay = g_new(Relay, 1);
    *relay = (Relay){
        *execution, {execution->generation, (uint64_t)g_get_real_time() * 1000, branched}, vm};
    loop_call(open_stream, relay);
}

void mounts_serve(Vm *vm, const Execution *execution)
{
    serve(vm, execution, false);
}

bool mounts_start(Vm *vm, const Execution *execution, const NodeStart *start, GError **error)
{
    bool is_new = execution->generation == 1;
    bool branched = *start->snapshot && (is_new || start->rollback);
    if (start->mounts.size == 0 && !branched)
        return true;

    g_autoptr(GError) fault = NULL;
    if (!guest_mount(vm, start->mounts, &fault)) {
        if (is_new) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
        /* Only if it runs can its owner clear what is in the mount's way. */
        log_warning("sandbox %s: %s", execution->sandbox, fault->message);
    }
    if (start->mounts.size > 0)
        serve(vm, execution, branched);
    return true;
}
