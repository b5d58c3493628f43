/* Errors as E2B's clients read them. */
#pragma once

#include "base/status.h"
#include "http/http.h"

unsigned e2b_http_status(Status status);

/* {"code": status, "message": message}, for HttpServerOptions. `message` need not be UTF-8. */
const char *e2b_render_error(unsigned status, const char *message, Buffer *body, void *unused);

/* Each answers and releases the exchange. A 429 gets its Retry-After. */
void e2b_refuse(HttpExchange *exchange, unsigned status, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* A 429 that says when to try again. */
void e2b_refuse_for_now(HttpExchange *exchange, const char *seconds, const char *message);
/* The 502 by which clients know that a sandbox is killed or paused. */
void e2b_refuse_missing_sandbox(HttpExchange *exchange, const char *sandbox);
