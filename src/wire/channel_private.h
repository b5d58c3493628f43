/* Shared by channel.c, which keeps the session, and stream.c, which keeps its streams. */
#pragma once

#include "wire/channel.h"
#include "wire/frame.h"

typedef enum {
    SESSION_NONE,
    SESSION_AWAITED, /* the caller has sent its Hello */
    SESSION_OPEN,
} SessionState;

typedef struct {
    Stream *stream;
    size_t next_free; /* in the caller: index + 1 of the next unused slot */
} Slot;

struct Channel {
    ChannelRole role;
    const ChannelHandler *handler;
    void *data;

    SessionState state;
    uint8_t nonce[NONCE_SIZE];
    Hello last_read;     /* in the callee: the last bytes, whatever they were */
    size_t hello_unsent; /* in the caller: all that may be written before the Welcome */
    size_t allowance;    /* what may be written while the output is held, or SIZE_MAX */
    Buffer input, output;
    uint64_t written, credited; /* an honest peer credits no more than it was sent */

    /* A stream's ID is a serial number above the index of its slot. */
    Slot *slots;
    size_t slot_count, first_free;
    size_t stream_count, max_streams;
    uint64_t serial;
};

/* Frames the payload that was put at frame_reserve(buffer), the output or a stream's backlog. */
void channel_commit(Channel *channel, Buffer *buffer, FrameHeader header);
/* Returns NULL, or what is wrong with the frame. */
const char *streams_receive(Channel *channel, const FrameHeader *header, Bytes payload);
void streams_disconnect(Channel *channel);
