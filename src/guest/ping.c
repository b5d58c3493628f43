#include "guest/ping.h"

#include "guest/port.h"

typedef struct {
    Call *call;
    GuestPing left;
    Task task;
} Ping;

static void ping_end(void *data, Status status)
{
    auto_free Ping *ping = data;
    task_cancel(&ping->task);
    call_succeed(ping->call);
}

static void pump(void *data)
{
    Ping *ping = data;
    Stream *stream = ping->call->stream;
    while (ping->left.send > 0 && port_admits(stream, &ping->task)) {
        size_t size = ping->left.send < CHANNEL_CHUNK ? ping->left.send : CHANNEL_CHUNK;
        memset(stream_reserve(stream, size), 0, size);
        stream_commit(stream, TAG_DATA, size);
        ping->left.send -= size;
    }
    if (ping->left.send == 0 && !ping->left.sink)
        ping_end(ping, STATUS_OK);
}

static void on_message(void *data, uint8_t tag, Bytes payload)
{
    Ping *ping = data;
    if (!ping->left.sink || (tag != TAG_DATA && tag != TAG_END)) {
        call_reject_message(ping->call, tag);
    } else if (tag == TAG_END) {
        ping->left.sink = false;
        pump(ping);
    }
}

void ping_start(Call *call)
{
    static const CallHandler handler = {on_message, pump, ping_end};
    Ping *ping = NEW(Ping);
    *ping = (Ping){call, call->request.ping, {pump, ping}};
    call_set_handler(call, &handler, ping);
    pump(ping);
}
