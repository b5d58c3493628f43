/*
 * Many streams over one connection. The same protocol runs between the control plane and a node,
 * a node and a bridge or gateway, and a bridge and its guest. It does no I/O and needs only libc.
 *
 * One end, the caller, opens a session and then streams. A stream starts with a request, carries
 * tagged messages both ways, and ends when either end closes it with a status. So a simple call is
 * one frame each way. Each direction of each stream has its own credit: a reader that stalls holds
 * up nobody else. A stream never outlives its session. frame.h has the bytes.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/status.h"

#define CHANNEL_MAX_PAYLOAD (2 * MIB)
/* Bulk data is cut into messages of this size at most. */
#define CHANNEL_CHUNK (128 * KIB)
#define CHANNEL_DEFAULT_WINDOW (256 * KIB)
#define CHANNEL_MAX_WINDOW (4 * MIB)

typedef struct Channel Channel;
typedef struct Stream Stream;

typedef struct {
    uint8_t op;
    /* Chosen by the first caller and kept by relays. The guest runs an ID once; 0 is none. */
    uint64_t id;
    /* The credit of each direction; 0 is CHANNEL_DEFAULT_WINDOW. */
    uint32_t window;
    Bytes payload;
} StreamRequest;

/* Bytes are valid only during the call. Handlers may use and close any stream. */
typedef struct {
    /* If NULL, a message closes the stream as invalid. */
    void (*message)(Stream *stream, uint8_t tag, Bytes payload, void *data);
    /* Optional. Credit came back, and stream_writable() is true. */
    void (*writable)(Stream *stream, void *data);
    /*
     * The peer closed the stream, or the session ended (STATUS_DISCONNECTED). The stream is gone.
     * `payload` is the reply for STATUS_OK, and otherwise the reason: text with no NUL at its end.
     */
    void (*closed)(Status status, Bytes payload, void *data);
} StreamHandler;

typedef struct {
    /* The callee's: must close, relay or set a handler on the stream. NULL in the caller. */
    void (*request)(Stream *stream, const StreamRequest *request, void *data);
    /* channel_output() is no longer empty. Write later, not from here. */
    void (*output)(void *data);
    /* Optional. A session has begun; the streams of the one before are closed. */
    void (*ready)(void *data);
} ChannelHandler;

typedef enum {
    CHANNEL_CALLER,
    CHANNEL_GUEST_CALLER, /* a caller that lets no host-only status in */
    CHANNEL_CALLEE,
} ChannelRole;

Channel *channel_new(ChannelRole role, size_t max_streams, const ChannelHandler *handler,
                     void *data);
/* Closes every stream as disconnected. Not from within a handler. */
void channel_free(Channel *channel);

/*
 * The caller opens a session, whatever state either end is in. Streams opened before the callee
 * answers wait for it. Not from within a handler.
 */
void channel_begin(Channel *channel);

/*
 * Input: read into channel_input_space(), then pass the count to channel_received(), which runs
 * the handlers. It returns NULL, or how the peer broke the protocol; the session has then ended,
 * and only channel_begin() in the caller brings a new one.
 */
uint8_t *channel_input_space(Channel *channel, size_t size);
const char *channel_received(Channel *channel, size_t size);

/* Output: write these bytes, and say how many went. */
Bytes channel_output(const Channel *channel);
void channel_written(Channel *channel, size_t size);
/* While held, and within this session, the output ends with what is queued now. */
void channel_hold_output(Channel *channel, bool held);

/* Frees the memory of empty buffers, for a channel that has gone quiet. Not from a handler. */
void channel_trim(Channel *channel);

size_t channel_stream_count(const Channel *channel);

/* NULL if the channel has too many streams or too much unwritten output. */
Stream *stream_open(Channel *channel, const StreamRequest *request, const StreamHandler *handler,
                    void *data);
void stream_set_handler(Stream *stream, const StreamHandler *handler, void *data);

/*
 * Passes `stream` on as `request` over another channel. From then on messages, credit and the
 * close go end to end, and neither stream is the caller's concern.
 */
void stream_relay(Stream *stream, Channel *onward, const StreamRequest *request);

/* Whether there is credit. Without it messages are queued: stop, and wait for `writable`. */
bool stream_writable(const Stream *stream);
void stream_send(Stream *stream, uint8_t tag, Bytes payload);
/* Sends any amount, as messages of at most CHANNEL_CHUNK. */
void stream_send_chunks(Stream *stream, uint8_t tag, Bytes bytes);

/* stream_send() without a copy: fill the space, then commit, or not, with no call in between. */
uint8_t *stream_reserve(Stream *stream, size_t size);
void stream_commit(Stream *stream, uint8_t tag, size_t size);

/* While not reading, no credit goes back. Up to a window of messages may still arrive. */
void stream_set_reading(Stream *stream, bool reading);

/*
 * Ends the stream; no handler runs afterwards. Queued messages are delivered first, except with
 * STATUS_CANCELLED.
 */
void stream_close(Stream *stream, Status status, Bytes payload);
void stream_fail(Stream *stream, Status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
