/*
 * Responses of the sandbox API. Pages of any origin may read them: what lets a request in is a
 * token or a signature, and a browser never adds either by itself.
 */
#pragma once

#include "control/json.h"

/* Adds the headers that every response has. `headers` ends with a NULL name, or is NULL. */
void reply_begin(HttpExchange *exchange, unsigned status, int64_t length,
                 const HttpHeader *headers);

/* Each of these answers and releases the exchange. */
void reply_empty(HttpExchange *exchange, unsigned status, const HttpHeader *headers);
void reply_json(HttpExchange *exchange, unsigned status, Bytes body);
/* `extra` may be NULL. */
void reply_refusal(HttpExchange *exchange, unsigned status, const char *message,
                   const HttpHeader *extra);
void reply_error(HttpExchange *exchange, const char *sandbox, const GError *error);

/* Whether the sandbox, or the way to it, is gone. */
bool reply_is_lost(const GError *error);

/* The error for a guest that breaks its protocol. Returns false. */
bool reply_fail_garbled(GError **error);

/* Whether the request's Content-Type, without its parameters, is `type`. */
bool request_has_type(const HttpHead *head, const char *type);
