#include "wire/channel_private.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define SLOT_BITS 20
#define SLOT_MASK ((UINT64_C(1) << SLOT_BITS) - 1)
/* Credit bounds what open streams queue; this bounds what opening and closing them does. */
#define MAX_OUTPUT_TO_OPEN (64 * MIB)
#define MAX_REASON_SIZE 1024

/* Offsets count whole message frames, so that empty messages use credit too. */
struct Stream {
    Channel *channel;
    uint64_t id;
    uint32_t window;
    uint64_t sent, sent_credited;
    uint64_t received, received_credited;
    bool paused;
    bool closing;   /* the close waits at the end of the backlog */
    Buffer backlog; /* frames that wait for credit */

    Stream *partner; /* if relayed */
    const StreamHandler *handler;
    void *data;
};

static Stream *find_stream(const Channel *channel, uint64_t id)
{
    size_t slot = id & SLOT_MASK;
    Stream *stream = slot < channel->slot_count ? channel->slots[slot].stream : NULL;
    return stream && stream->id == id ? stream : NULL;
}

static void grow_slots(Channel *channel, size_t needed)
{
    size_t old_count = channel->slot_count;
    if (needed <= old_count)
        return;
    size_t count =
        needed + old_count < channel->max_streams ? needed + old_count : channel->max_streams;
    Slot *slots = reallocarray(channel->slots, count, sizeof *slots);
    if (!slots)
        abort();
    for (size_t slot = count; slot-- > old_count;) {
        slots[slot] = (Slot){.next_free = channel->first_free};
        channel->first_free = slot + 1;
    }
    channel->slots = slots;
    channel->slot_count = count;
}

static Stream *add_stream(Channel *channel, uint64_t id, uint32_t window)
{
    Stream *stream = malloc(sizeof *stream);
    if (!stream)
        abort();
    *stream = (Stream){.channel = channel, .id = id, .window = window};
    channel->slots[id & SLOT_MASK].stream = stream;
    channel->stream_count++;
    return stream;
}

static void remove_stream(Stream *stream)
{
    Channel *channel = stream->channel;
    size_t slot = stream->id & SLOT_MASK;
    channel->slots[slot] = (Slot){.next_free = channel->first_free};
    channel->first_free = slot + 1;
    channel->stream_count--;
    buffer_clear(&stream->backlog);
    free(stream);
}

static void send_frame(Stream *stream, Buffer *buffer, FrameHeader header, Bytes payload)
{
    if (stream->channel->state == SESSION_NONE)
        return;
    assert(payload.size <= CHANNEL_MAX_PAYLOAD);
    header.stream = stream->id;
    header.size = (uint32_t)payload.size;
    uint8_t *space = frame_reserve(buffer, payload.size);
    if (payload.size > 0)
        memcpy(space, payload.data, payload.size);
    channel_commit(stream->channel, buffer, header);
}

Stream *stream_open(Channel *channel, const StreamRequest *request, const StreamHandler *handler,
                    void *data)
{
    assert(channel->role != CHANNEL_CALLEE && request->window <= CHANNEL_MAX_WINDOW);
    if (channel->state == SESSION_NONE || channel->stream_count == channel->max_streams ||
        buffer_size(&channel->output) > MAX_OUTPUT_TO_OPEN)
        return NULL;

    grow_slots(channel, channel->stream_count + 1);
    size_t slot = channel->first_free - 1;
    channel->first_free = channel->slots[slot].next_free;

    size_t window_kib =
        ((request->window ? request->window : CHANNEL_DEFAULT_WINDOW) - 1) / KIB + 1;
    Stream *stream =
        add_stream(channel, ++channel->serial << SLOT_BITS | slot, (uint32_t)(window_kib * KIB));
    stream_set_handler(stream, handler, data);
    FrameHeader header = {.type = FRAME_OPEN,
                          .tag = request->op,
                          .window_kib = (uint16_t)window_kib,
                          .offset = request->id};
    send_frame(stream, &channel->output, header, request->payload);
    return stream;
}

void stream_set_handler(Stream *stream, const StreamHandler *handler, void *data)
{
    stream->handler = handler;
    stream->data = data;
}

void stream_relay(Stream *stream, Channel *onward, const StreamRequest *request)
{
    StreamRequest same_window = *request;
    same_window.window = stream->window;
    Stream *partner = stream_open(onward, &same_window, NULL, NULL);
    if (!partner) {
        stream_fail(stream, STATUS_EXHAUSTED, "the sandbox has too many requests under way");
        return;
    }
    stream_set_handler(stream, NULL, NULL);
    stream->partner = partner;
    partner->partner = stream;
}

bool stream_writable(const Stream *stream)
{
    return stream->sent - stream->sent_credited < stream->window;
}

static Buffer *message_destination(Stream *stream)
{
    return stream_writable(stream) ? &stream->channel->output : &stream->backlog;
}

uint8_t *stream_reserve(Stream *stream, size_t size)
{
    assert(size <= CHANNEL_MAX_PAYLOAD);
    return frame_reserve(message_destination(stream), size);
}

void stream_commit(Stream *stream, uint8_t tag, size_t size)
{
    FrameHeader header = {.type = FRAME_MESSAGE,
                          .tag = tag,
                          .size = (uint32_t)size,
                          .stream = stream->id,
                          .offset = stream->sent};
    if (stream->channel->state != SESSION_NONE)
        channel_commit(stream->channel, message_destination(stream), header);
    stream->sent += FRAME_OVERHEAD + size;
}

void stream_send(Stream *stream, uint8_t tag, Bytes payload)
{
    uint8_t *space = stream_reserve(stream, payload.size);
    if (payload.size > 0)
        memcpy(space, payload.data, payload.size);
    stream_commit(stream, tag, payload.size);
}

void stream_send_chunks(Stream *stream, uint8_t tag, Bytes bytes)
{
    for (size_t done = 0; done < bytes.size; done += CHANNEL_CHUNK) {
        size_t left = bytes.size - done;
        stream_send(stream, tag,
                    BYTES(bytes.data + done, left < CHANNEL_CHUNK ? left : CHANNEL_CHUNK));
    }
}

static void send_credit(Stream *stream, uint64_t offset)
{
    stream->received_credited = offset;
    send_frame(stream, &stream->channel->output,
               (FrameHeader){.type = FRAME_CREDIT, .offset = offset}, NO_BYTES);
}

static void give_credit_if_due(Stream *stream)
{
    if (!stream->paused && stream->received - stream->received_credited >= stream->window / 4)
        send_credit(stream, stream->received);
}

void stream_set_reading(Stream *stream, bool reading)
{
    stream->paused = !reading;
    give_credit_if_due(stream);
}

void stream_close(Stream *stream, Status status, Bytes payload)
{
    FrameHeader header = {.type = FRAME_CLOSE, .tag = (uint8_t)status};
    if (buffer_size(&stream->backlog) > 0 && status != STATUS_CANCELLED) {
        send_frame(stream, &stream->backlog, header, payload);
        stream_set_handler(stream, NULL, NULL);
        stream->closing = true;
        /* The peer's own close may wait behind a backlog too. */
        stream_set_reading(stream, true);
        return;
    }
    send_frame(stream, &stream->channel->output, header, payload);
    remove_stream(stream);
}

void stream_fail(Stream *stream, Status status, const char *format, ...)
{
    char reason[MAX_REASON_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    stream_close(stream, status, bytes_of_text(reason));
}

/* Removes the stream and tells whoever has it. */
static void deliver_close(Stream *stream, Status status, Bytes payload)
{
    Stream ended = *stream;
    remove_stream(stream);
    if (ended.partner) {
        ended.partner->partner = NULL;
        stream_close(ended.partner, status, payload);
    } else if (ended.handler && ended.handler->closed) {
        ended.handler->closed(status, payload, ended.data);
    }
}

void streams_disconnect(Channel *channel)
{
    for (size_t slot = 0; slot < channel->slot_count; slot++)
        if (channel->slots[slot].stream)
            deliver_close(channel->slots[slot].stream, STATUS_DISCONNECTED,
                          bytes_of_text("the connection to the sandbox was lost"));
    free(channel->slots);
    channel->slots = NULL;
    channel->slot_count = channel->first_free = 0;
}

static const char *receive_open(Channel *channel, const FrameHeader *header, Bytes payload)
{
    size_t slot = header->stream & SLOT_MASK;
    uint32_t window = header->window_kib * (uint32_t)KIB;
    if (channel->role != CHANNEL_CALLEE || slot >= channel->max_streams || window == 0 ||
        window > CHANNEL_MAX_WINDOW)
        return "it opened a stream that it may not";
    grow_slots(channel, slot + 1);
    if (channel->slots[slot].stream)
        return "it opened a stream twice";

    StreamRequest request = {header->tag, header->offset, window, payload};
    channel->handler->request(add_stream(channel, header->stream, window), &request, channel->data);
    return NULL;
}

static const char *receive_message(Stream *stream, const FrameHeader *header, Bytes payload)
{
    if (header->offset != stream->received)
        return "it sent a message out of order";
    if (stream->received - stream->received_credited >= stream->window)
        return "it sent a message without credit";
    stream->received += FRAME_OVERHEAD + payload.size;

    Channel *channel = stream->channel;
    if (stream->partner) {
        stream_send(stream->partner, header->tag, payload);
    } else if (stream->handler && stream->handler->message) {
        stream->handler->message(stream, header->tag, payload, stream->data);
        if ((stream = find_stream(channel, header->stream)))
            give_credit_if_due(stream);
    } else if (stream->closing) {
        give_credit_if_due(stream);
    } else {
        Bytes reason = bytes_of_text("the stream carried an unexpected message");
        send_frame(stream, &channel->output,
                   (FrameHeader){.type = FRAME_CLOSE, .tag = STATUS_INVALID}, reason);
        deliver_close(stream, STATUS_INVALID, reason);
    }
    return NULL;
}

static void flush_backlog(Stream *stream)
{
    Channel *channel = stream->channel;
    while (buffer_size(&stream->backlog) > 0) {
        const uint8_t *frame = buffer_bytes(&stream->backlog).data;
        FrameHeader header;
        memcpy(&header, frame, sizeof header);
        if (header.type == FRAME_MESSAGE && header.offset >= stream->sent_credited + stream->window)
            return;
        bool was_empty = buffer_size(&channel->output) == 0;
        buffer_append(&channel->output, BYTES(frame, FRAME_OVERHEAD + header.size));
        buffer_consume(&stream->backlog, FRAME_OVERHEAD + header.size);
        if (was_empty)
            channel->handler->output(channel->data);
    }
    buffer_clear(&stream->backlog);
}

static const char *receive_credit(Stream *stream, uint64_t offset)
{
    Channel *channel = stream->channel;
    if (offset <= stream->sent_credited || offset > stream->sent ||
        offset - stream->sent_credited > channel->written - channel->credited)
        return "it gave credit for what it has not read";
    channel->credited += offset - stream->sent_credited;
    stream->sent_credited = offset;

    flush_backlog(stream);
    if (stream->partner)
        send_credit(stream->partner, offset);
    else if (stream->closing && buffer_size(&stream->backlog) == 0)
        remove_stream(stream);
    else if (stream->handler && stream->handler->writable && stream_writable(stream))
        stream->handler->writable(stream, stream->data);
    return NULL;
}

const char *streams_receive(Channel *channel, const FrameHeader *header, Bytes payload)
{
    if (header->type == FRAME_OPEN)
        return receive_open(channel, header, payload);

    /* Frames for a stream that this end has closed may still be on their way. */
    Stream *stream = find_stream(channel, header->stream);
    if (!stream)
        return NULL;
    if (header->type == FRAME_MESSAGE)
        return receive_message(stream, header, payload);
    if (header->type == FRAME_CREDIT)
        return receive_credit(stream, header->offset);

    bool forged = channel->role == CHANNEL_GUEST_CALLER && header->tag >= STATUS_DISCONNECTED;
    deliver_close(stream, forged ? STATUS_INTERNAL : header->tag, payload);
    return NULL;
}
