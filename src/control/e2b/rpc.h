/*
 * A server of the Connect protocol, in uncompressed JSON, whose methods are guest calls. A method
 * only translates: a request into a call, and what the guest answers into messages. Deadlines,
 * keepalives, errors and flow control are handled here.
 */
#pragma once

#include "control/guest_call.h"
#include "control/json.h"

typedef struct Rpc Rpc;

typedef enum {
    RPC_UNARY,
    RPC_SERVER_STREAM,
    RPC_CLIENT_STREAM,
} RpcKind;

/* A function that fails ends the RPC with its error. */
typedef struct {
    const char *name;
    RpcKind kind;
    /* For each of the client's messages, once no call is under way. */
    bool (*request)(Rpc *rpc, const json_t *message, GError **error);
    /* Optional. The call went well. The method may start another. */
    bool (*reply)(Rpc *rpc, Bytes reply, GError **error);

    /* A unary method whose response is one array: its name, and the element for each TAG_ITEM. */
    const char *list;
    json_t *(*item)(Bytes payload); /* NULL if the payload is garbled */

    /* A server stream: the guest's TAG_READY, what follows that, and the text of a keepalive. */
    void (*ready)(Rpc *rpc, const GuestFeed *feed);
    bool (*event)(Rpc *rpc, uint8_t tag, Bytes payload, GError **error);
    const char *keepalive;

    bool bulk; /* a message may be mostly one long string: see rpc_member_bytes() */
} RpcMethod;

/* Each ends with a NULL name. */
extern const RpcMethod process_methods[], filesystem_methods[];

/* Each takes the exchange. */
void rpc_serve(HttpExchange *exchange, Route *route, const RpcMethod *methods, const char *name);
void rpc_refuse(HttpExchange *exchange, const char *sandbox, const GError *error);

/* The guest's user that the client named; empty for the default. */
const char *rpc_user(const Rpc *rpc);
/* The time that the client allows; 0 is no limit. */
uint64_t rpc_timeout_ms(const Rpc *rpc);

/* What a method keeps between its functions. NULL until it is set. */
void *rpc_state(const Rpc *rpc);
void rpc_set_state(Rpc *rpc, void *state, GDestroyNotify destroy);

/* In `request`: appends the bytes of a member that must be present. */
bool rpc_member_bytes(Rpc *rpc, const json_t *object, const char *key, Buffer *bytes,
                      GError **error);

/* Starts the RPC's one call at a time. Returns true, for `return ... && rpc_call(...)`. */
bool rpc_call(Rpc *rpc, GuestOp op, const void *request);

/* Takes a response message. Where a method that is no server stream gives none, it is empty. */
void rpc_send(Rpc *rpc, json_t *message);
/* The same without a tree: append the message's text to the buffer, then end it. */
Buffer *rpc_message_begin(Rpc *rpc);
void rpc_message_end(Rpc *rpc);
