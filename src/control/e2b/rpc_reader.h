/*
 * The messages in the body of a Connect request. A unary body is one message. A stream's is
 * envelopes: a byte of flags, a big-endian length, and a message.
 */
#pragma once

#include "control/e2b/rpc.h"

#define RPC_ENVELOPE_SIZE 5

/* Ready once `method` is set and the rest is zero. */
typedef struct {
    const RpcMethod *method;
    Buffer waiting;
    bool whole; /* the owner sets it at the end of the body */
    size_t count;
    Bytes bulk;         /* in `waiting`: the long string of the last message, until it is read */
    size_t bulk_memory; /* this reader's share of what all may hold */
} RpcReader;

void rpc_reader_clear(RpcReader *reader);

bool rpc_reader_add(RpcReader *reader, Bytes bytes, GError **error);
/* Gives the method the next message. `*delivered` is false if no whole one waits. */
bool rpc_reader_deliver(RpcReader *reader, Rpc *rpc, bool *delivered, GError **error);
/* Whether every message is delivered. */
bool rpc_reader_done(const RpcReader *reader);

/* See rpc_member_bytes(). */
bool rpc_reader_member_bytes(RpcReader *reader, const json_t *object, const char *key,
                             Buffer *bytes, GError **error);
