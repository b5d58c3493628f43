/* Hands a request's body of any size to straight-line code, reading only as fast as that goes. */
#pragma once

#include "http/http.h"

/* All but `done` run on a worker, one at a time. After a failure only `done` follows. */
typedef struct {
    /* Before any of the body is read. */
    bool (*begin)(void *data, GError **error);
    /* Each has BLOB_PIECE_SIZE bytes, except the last. None is empty. */
    bool (*piece)(uint64_t index, Bytes bytes, void *data, GError **error);
    /* The body was whole. */
    bool (*end)(uint64_t size, void *data, GError **error);
    /* On the loop, once: must answer or release the exchange. */
    void (*done)(HttpExchange *exchange, const GError *error, void *data);
} IntakeHandler;

/* On the loop. A body of more than `limit` bytes is STATUS_TOO_LARGE. */
void intake_start(HttpExchange *exchange, uint64_t limit, const IntakeHandler *handler, void *data);
