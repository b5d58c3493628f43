/*
 * Masks a body message by message. What looks like the start of a secret waits for more, and in a
 * conversation no more comes until the guest has answered; so nothing may wait past a message's
 * end.
 */
#pragma once

#include "gateway/intercept/mask.h"

typedef enum {
    MESSAGES_ONE,       /* the body is all one message */
    MESSAGES_ENVELOPES, /* of gRPC and Connect */
    MESSAGES_WEBSOCKET, /* from a server, with no extensions */
} MessagesKind;

/* Set the first two, and zero the rest. */
typedef struct {
    const Mask *mask;
    MessagesKind kind;

    uint8_t header[10]; /* of the frame that is arriving */
    size_t header_size;
    uint64_t unread; /* of its payload */
    MaskStream message, control;
    uint8_t opcode; /* for the next WebSocket data frame that goes out */
} Messages;

/* Both append to `output`. The first fails on what it cannot see into. */
bool messages_mask(Messages *messages, Bytes input, Buffer *output, GError **error);
void messages_end(Messages *messages, Buffer *output);
void messages_clear(Messages *messages);
