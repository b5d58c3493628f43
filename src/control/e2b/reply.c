#include "control/e2b/reply.h"

#include "base/error.h"
#include "control/e2b/error.h"

#define MAX_HEADERS 16

void reply_begin(HttpExchange *exchange, unsigned status, int64_t length, const HttpHeader *headers)
{
    HttpHeader all[MAX_HEADERS] = {{"x-content-type-options", "nosniff"},
                                   {"access-control-allow-origin", "*"},
                                   {"access-control-expose-headers", "*"}};
    size_t count = 3;
    for (; headers && headers->name; headers++) {
        g_assert(count < MAX_HEADERS);
        all[count++] = *headers;
    }
    http_send_head(
        exchange,
        &(HttpHead){.status = status, .headers = all, .header_count = count, .length = length});
}

static void reply_whole(HttpExchange *exchange, unsigned status, const HttpHeader *headers,
                        Bytes body)
{
    reply_begin(exchange, status, (int64_t)body.size, headers);
    http_send_body(exchange, body);
    http_send_end(exchange);
    http_exchange_release(exchange);
}

void reply_empty(HttpExchange *exchange, unsigned status, const HttpHeader *headers)
{
    reply_whole(exchange, status, headers, NO_BYTES);
}

void reply_json(HttpExchange *exchange, unsigned status, Bytes body)
{
    reply_whole(exchange, status, (HttpHeader[]){{"content-type", JSON_CONTENT_TYPE}, {0}}, body);
}

void reply_refusal(HttpExchange *exchange, unsigned status, const char *message,
                   const HttpHeader *extra)
{
    auto_buffer Buffer body = {0};
    HttpHeader headers[3] = {{"content-type", e2b_render_error(status, message, &body, NULL)}};
    if (extra)
        headers[1] = *extra;
    reply_whole(exchange, status, headers, buffer_bytes(&body));
}

void reply_error(HttpExchange *exchange, const char *sandbox, const GError *error)
{
    Status cause = error_status(error);
    if (cause == STATUS_NO_SANDBOX) {
        e2b_refuse_missing_sandbox(exchange, sandbox);
        return;
    }
    /* A 502 with another message makes clients ask /health what became of the sandbox. */
    unsigned status = cause == STATUS_DISCONNECTED ? 502 : e2b_http_status(cause);
    reply_refusal(exchange, status, error->message,
                  status == 429 ? &(HttpHeader){"retry-after", "1"} : NULL);
}

bool reply_is_lost(const GError *error)
{
    return error_status(error) == STATUS_NO_SANDBOX || error_status(error) == STATUS_DISCONNECTED;
}

bool reply_fail_garbled(GError **error)
{
    return fail(error, STATUS_INTERNAL, "the sandbox's daemon gave an answer that makes no sense");
}

bool request_has_type(const HttpHead *head, const char *type)
{
    const char *given = http_header(head, "content-type") ?: "";
    size_t size = strcspn(given, "; \t");
    return size == strlen(type) && g_ascii_strncasecmp(given, type, size) == 0;
}
