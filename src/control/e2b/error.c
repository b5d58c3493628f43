#include "control/e2b/error.h"

#include "control/json.h"

#define RETRY_AFTER_SECONDS "1"

unsigned e2b_http_status(Status status)
{
    static const unsigned statuses[] = {
        [STATUS_INVALID] = 400,         [STATUS_UNSUPPORTED] = 400, [STATUS_UNKNOWN_USER] = 401,
        [STATUS_UNAUTHENTICATED] = 401, [STATUS_FORBIDDEN] = 403,   [STATUS_NOT_FOUND] = 404,
        [STATUS_NO_SANDBOX] = 404,      [STATUS_CONFLICT] = 409,    [STATUS_EXISTS] = 409,
        [STATUS_TOO_LARGE] = 413,       [STATUS_EXHAUSTED] = 429,   [STATUS_UNAVAILABLE] = 503,
        [STATUS_DISCONNECTED] = 503,    [STATUS_TIMEOUT] = 504,     [STATUS_NO_SPACE] = 507,
    };
    return status < G_N_ELEMENTS(statuses) && statuses[status] ? statuses[status] : 500;
}

static json_t *describe(unsigned status, const char *message)
{
    return json_pack("{s:i, s:o}", "code", status, "message", json_text(message));
}

const char *e2b_render_error(unsigned status, const char *message, Buffer *body, void *unused)
{
    g_autoptr(json_t) error = describe(status, message);
    json_append(error, body);
    return JSON_CONTENT_TYPE;
}

void e2b_refuse(HttpExchange *exchange, unsigned status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);

    g_autoptr(json_t) error = describe(status, message);
    HttpHeader retry = {"retry-after", RETRY_AFTER_SECONDS};
    json_respond(exchange, status, error, status == 429 ? &retry : NULL);
}

void e2b_refuse_for_now(HttpExchange *exchange, const char *seconds, const char *message)
{
    g_autoptr(json_t) error = describe(429, message);
    json_respond(exchange, 429, error, &(HttpHeader){"retry-after", seconds});
}

void e2b_refuse_missing_sandbox(HttpExchange *exchange, const char *sandbox)
{
    g_autoptr(json_t) error = describe(502, "The sandbox was not found");
    json_object_set_new(error, "sandboxId", json_text(sandbox));
    json_respond(exchange, 502, error, &(HttpHeader){"access-control-allow-origin", "*"});
}
