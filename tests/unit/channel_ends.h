/* Ends of channels whose bytes the test carries, and a record of what happens to a stream. */
#pragma once

#include <glib.h>

#include "wire/channel.h"

#define MAX_STREAMS 8
#define STILL_OPEN (-1)

typedef struct {
    Stream *stream; /* NULL once the peer has closed it */
    GString *heard; /* the payloads of its request, if any, and its messages */
    GString *reply;
    int status;
    unsigned wakes;
} Record;

typedef struct {
    Channel *channel;
    Channel *onward;    /* if set, requests are relayed there */
    GPtrArray *records; /* of the streams that were opened or accepted here, in order */
    unsigned sessions;
} End;

static inline void record_message(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    g_string_append_len(((Record *)data)->heard, (const char *)payload.data, (gssize)payload.size);
}

static inline void record_wake(Stream *stream, void *data)
{
    ((Record *)data)->wakes++;
}

static inline void record_close(Status status, Bytes payload, void *data)
{
    Record *record = data;
    g_assert_cmpint(record->status, ==, STILL_OPEN);
    record->stream = NULL;
    record->status = (int)status;
    g_string_append_len(record->reply, (const char *)payload.data, (gssize)payload.size);
}

static const StreamHandler recorder = {record_message, record_wake, record_close};

static inline Record *record_new(End *end)
{
    Record *record = g_new(Record, 1);
    *record = (Record){NULL, g_string_new(NULL), g_string_new(NULL), STILL_OPEN};
    g_ptr_array_add(end->records, record);
    return record;
}

static inline void record_free(void *data)
{
    Record *record = data;
    g_string_free(record->heard, TRUE);
    g_string_free(record->reply, TRUE);
    g_free(record);
}

static inline Record *last_record(const End *end)
{
    g_assert_cmpuint(end->records->len, >, 0);
    return end->records->pdata[end->records->len - 1];
}

static inline void end_accept(Stream *stream, const StreamRequest *request, void *data)
{
    End *end = data;
    if (end->onward) {
        stream_relay(stream, end->onward, request);
        return;
    }
    Record *record = record_new(end);
    record->stream = stream;
    record_message(stream, request->op, request->payload, record);
    stream_set_handler(stream, &recorder, record);
}

static inline void ignore_output(void *data)
{
}

static inline void count_session(void *data)
{
    ((End *)data)->sessions++;
}

static inline End *end_new(ChannelRole role)
{
    static const ChannelHandler handler = {end_accept, ignore_output, count_session};
    End *end = g_new0(End, 1);
    end->channel = channel_new(role, MAX_STREAMS, &handler, end);
    end->records = g_ptr_array_new_with_free_func(record_free);
    return end;
}

static inline void end_free(End *end)
{
    channel_free(end->channel);
    g_ptr_array_unref(end->records);
    g_free(end);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(End, end_free)

static inline Record *end_open(End *end, StreamRequest request)
{
    Record *record = record_new(end);
    record->stream = stream_open(end->channel, &request, &recorder, record);
    g_assert_nonnull(record->stream);
    return record;
}

/* One read. Returns the fault, if any. */
static inline const char *end_read(End *end, Bytes bytes)
{
    memcpy(channel_input_space(end->channel, bytes.size), bytes.data, bytes.size);
    return channel_received(end->channel, bytes.size);
}

/* Moves all that the end has to say into `wire`, and returns what that then holds. */
static inline Bytes end_write(End *end, Buffer *wire)
{
    Bytes output = channel_output(end->channel);
    buffer_append(wire, output);
    channel_written(end->channel, output.size);
    return buffer_bytes(wire);
}

static inline bool carry(End *from, End *to)
{
    auto_buffer Buffer wire = {0};
    g_assert_cmpstr(end_read(to, end_write(from, &wire)), ==, NULL);
    return buffer_size(&wire) > 0;
}

/* Carries bytes both ways until there are none. Returns whether there were any. */
static inline bool converse(End *caller, End *callee)
{
    bool moved = false;
    while (carry(caller, callee) || carry(callee, caller))
        moved = true;
    return moved;
}

static inline void begin(End *caller, End *callee)
{
    channel_begin(caller->channel);
    converse(caller, callee);
}
