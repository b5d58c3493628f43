/*
 * The bytes of the channel protocol, in the little-endian order of every host and guest.
 *
 * A guest may be restored in mid-frame, so a session must be found from any byte:
 *
 *  - The caller sends a Hello and then stays silent. So a Hello is always the last thing that the
 *    callee has read, and it looks only there, which costs nothing for each byte.
 *  - No frame from the caller contains the Hello's magic: where a payload would, it is masked. So
 *    no upload can pose as a Hello.
 *  - Each frame ends with a seal, a part of the session's nonce. So a cut frame that the bytes of a
 *    Hello happen to fill up is never acted on.
 *  - The callee answers with a Welcome. The caller drops all before the nonce, which is new and so
 *    is in nothing that an earlier session left behind.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

#define CHANNEL_VERSION 1
#define HELLO_MAGIC "\xf5SPACE\xc1\x9d"
#define NONCE_SIZE 16

typedef struct {
    char magic[sizeof HELLO_MAGIC - 1];
    uint8_t nonce[NONCE_SIZE];
    uint32_t version; /* the newest that the caller speaks */
} Hello;

typedef struct {
    uint8_t nonce[NONCE_SIZE];
    uint32_t version; /* of this session */
} Welcome;

typedef enum {
    FRAME_OPEN = 1, /* tag: op; offset: request ID */
    FRAME_MESSAGE,  /* offset: the size of this stream's earlier message frames */
    FRAME_CREDIT,   /* offset: how much of that the receiver has consumed */
    FRAME_CLOSE,    /* tag: status */
    FRAME_LOST,     /* the callee has left the session */
} FrameType;

/* Followed by `size` bytes and the seal. */
typedef struct __attribute__((packed)) {
    uint8_t type, tag;
    uint16_t window_kib; /* in FRAME_OPEN */
    uint32_t size;
    uint64_t stream;
    uint64_t offset;
    uint32_t mask; /* XORed over the payload */
} FrameHeader;

#define SEAL_SIZE 4
#define FRAME_OVERHEAD (sizeof(FrameHeader) + SEAL_SIZE)

/* Returns room for a payload, which frame_commit() then frames. */
uint8_t *frame_reserve(Buffer *output, size_t size);
void frame_commit(Buffer *output, FrameHeader header, const uint8_t *seal, bool hide_magic);

typedef enum {
    FRAME_WHOLE,
    FRAME_PARTIAL,
    FRAME_BROKEN,
} FrameResult;

/* Takes a whole frame from `input`. The payload is valid until `input` next grows. */
FrameResult frame_take(Buffer *input, const uint8_t *seal, FrameHeader *header, Bytes *payload);
