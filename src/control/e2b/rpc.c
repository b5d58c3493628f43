/*
 * The last envelope of a stream's response holds the outcome. So a stream can report an error at
 * any time, and a unary method only until its head is sent, which is put off as long as possible.
 *
 * Only a handler frees the Rpc, as the last thing that it does: a method's functions never do.
 */
#include "control/e2b/rpc.h"

#include "base/error.h"
#include "base/loop.h"
#include "control/e2b/protojson.h"
#include "control/e2b/reply.h"
#include "control/e2b/rpc_reader.h"

#define STREAM_CONTENT_TYPE "application/connect+json"
#define FLAG_END_STREAM 2

/* A list is held back up to this size, and then sent in pieces of it. */
#define LIST_PIECE_SIZE (256 * KIB)

#define MAX_TIMEOUT_MS UINT64_C(9999999999)
#define DEFAULT_KEEPALIVE_SECONDS 90

struct Rpc {
    HttpExchange *exchange;
    Route *route;
    const RpcMethod *method;
    GuestCall *call;
    char *user;
    uint64_t timeout_ms, keepalive_seconds;
    Timer *deadline;
    Timer *keepalive; /* from the guest's TAG_READY on */
    void *state;
    GDestroyNotify destroy_state;
    RpcReader reader;

    Buffer outgoing;       /* of a unary response */
    size_t response_count; /* messages, or elements of the list */
    bool head_sent;
};

typedef struct {
    const char *name;
    unsigned http_status;
} Code;

/* Each envelope is sent before the next begins, so all streams share one. */
static Buffer envelope;

static Code code_of(Status status)
{
    /* Clients take resource_exhausted for a rate limit, so it is not used for sizes or disks. */
    static const Code codes[] = {
        [STATUS_INVALID] = {"invalid_argument", 400},
        [STATUS_CONFLICT] = {"failed_precondition", 400},
        [STATUS_UNSUPPORTED] = {"unimplemented", 501},
        [STATUS_NOT_FOUND] = {"not_found", 404},
        [STATUS_EXISTS] = {"already_exists", 409},
        [STATUS_FORBIDDEN] = {"permission_denied", 403},
        [STATUS_UNKNOWN_USER] = {"unauthenticated", 401},
        [STATUS_TOO_LARGE] = {"invalid_argument", 400},
        [STATUS_EXHAUSTED] = {"resource_exhausted", 429},
        [STATUS_NO_SPACE] = {"failed_precondition", 400},
        [STATUS_OVERRUN] = {"data_loss", 500},
        [STATUS_TIMEOUT] = {"deadline_exceeded", 504},
        [STATUS_UNAVAILABLE] = {"unavailable", 503},
        [STATUS_UNAUTHENTICATED] = {"unauthenticated", 401},
    };
    return status < G_N_ELEMENTS(codes) && codes[status].name ? codes[status]
                                                              : (Code){"internal", 500};
}

static const char *content_type_of(const RpcMethod *method)
{
    return method->kind == RPC_UNARY ? JSON_CONTENT_TYPE : STREAM_CONTENT_TYPE;
}

/* Breaks off a response that was not ended. */
static void rpc_free(Rpc *rpc)
{
    g_clear_pointer(&rpc->call, guest_call_cancel);
    g_clear_pointer(&rpc->exchange, http_exchange_release);
    g_clear_pointer(&rpc->deadline, timer_free);
    g_clear_pointer(&rpc->keepalive, timer_free);
    if (rpc->state)
        rpc->destroy_state(rpc->state);
    rpc_reader_clear(&rpc->reader);
    buffer_clear(&rpc->outgoing);
    route_unref(rpc->route);
    g_free(rpc->user);
    g_free(rpc);
}

/* The response */

static void send_piece(Rpc *rpc, Buffer *piece)
{
    if (!rpc->head_sent)
        reply_begin(rpc->exchange, 200, HTTP_UNKNOWN_LENGTH,
                    (HttpHeader[]){{"content-type", content_type_of(rpc->method)}, {0}});
    rpc->head_sent = true;
    http_send_body(rpc->exchange, buffer_bytes(piece));
    buffer_consume(piece, buffer_size(piece));
    if (rpc->call && http_congested(rpc->exchange))
        guest_call_set_reading(rpc->call, false);
}

static void send_envelope(Rpc *rpc, uint8_t flags)
{
    uint32_t size = GUINT32_TO_BE((uint32_t)(buffer_size(&envelope) - RPC_ENVELOPE_SIZE));
    uint8_t *start = envelope.memory + envelope.start;
    start[0] = flags;
    memcpy(start + 1, &size, sizeof size);
    send_piece(rpc, &envelope);
}

Buffer *rpc_message_begin(Rpc *rpc)
{
    if (rpc->method->kind == RPC_UNARY)
        return &rpc->outgoing;
    buffer_append(&envelope, BYTES((uint8_t[RPC_ENVELOPE_SIZE]){0}, RPC_ENVELOPE_SIZE));
    return &envelope;
}

void rpc_message_end(Rpc *rpc)
{
    rpc->response_count++;
    if (rpc->method->kind != RPC_UNARY)
        send_envelope(rpc, 0);
}

static void send_text(Rpc *rpc, const char *message)
{
    buffer_append(rpc_message_begin(rpc), bytes_of_text(message));
    rpc_message_end(rpc);
}

void rpc_send(Rpc *rpc, json_t *message)
{
    json_append(message, rpc_message_begin(rpc));
    json_decref(message);
    rpc_message_end(rpc);
}

static bool send_item(Rpc *rpc, uint8_t tag, Bytes payload, GError **error)
{
    g_autoptr(json_t) item = tag == TAG_ITEM ? rpc->method->item(payload) : NULL;
    if (!item)
        return reply_fail_garbled(error);
    g_autofree char *opening =
        rpc->response_count++ == 0 ? g_strdup_printf("{\"%s\":[", rpc->method->list) : NULL;
    buffer_append(&rpc->outgoing, bytes_of_text(opening ?: ","));
    json_append(item, &rpc->outgoing);
    if (buffer_size(&rpc->outgoing) >= LIST_PIECE_SIZE)
        send_piece(rpc, &rpc->outgoing);
    return true;
}

static void end_stream(Rpc *rpc, json_t *outcome)
{
    json_append(outcome, rpc_message_begin(rpc));
    json_decref(outcome);
    send_envelope(rpc, FLAG_END_STREAM);
    http_send_end(rpc->exchange);
}

static void finish_well(Rpc *rpc)
{
    if (rpc->response_count == 0)
        send_text(rpc, "{}");
    else if (rpc->method->list)
        buffer_append(&rpc->outgoing, bytes_of_text("]}"));

    if (rpc->method->kind != RPC_UNARY) {
        end_stream(rpc, json_object());
    } else if (rpc->head_sent) {
        send_piece(rpc, &rpc->outgoing);
        http_send_end(rpc->exchange);
    } else {
        reply_json(g_steal_pointer(&rpc->exchange), 200, buffer_bytes(&rpc->outgoing));
    }
    rpc_free(rpc);
}

static json_t *describe_error(const GError *error)
{
    return json_pack("{s:s, s:o}", "code", code_of(error_status(error)).name, "message",
                     json_text(error->message));
}

void rpc_refuse(HttpExchange *exchange, const char *sandbox, const GError *error)
{
    if (reply_is_lost(error)) {
        reply_error(exchange, sandbox, error);
        return;
    }
    g_autoptr(json_t) outcome = describe_error(error);
    auto_buffer Buffer body = {0};
    json_append(outcome, &body);
    reply_json(exchange, code_of(error_status(error)).http_status, buffer_bytes(&body));
}

static void finish_with_error(Rpc *rpc, const GError *error)
{
    /* Clients know a dead sandbox by a 502 or a broken connection, never by an outcome. */
    if (rpc->method->kind != RPC_UNARY && !reply_is_lost(error))
        end_stream(rpc, json_pack("{s:o}", "error", describe_error(error)));
    else if (!rpc->head_sent)
        rpc_refuse(g_steal_pointer(&rpc->exchange), rpc->route->execution.sandbox, error);
    rpc_free(rpc);
}

/* Handlers */

/* Gives the method the messages that wait, until it starts a call. May free the Rpc. */
static void advance(Rpc *rpc)
{
    for (bool delivered = true; delivered && !rpc->call;) {
        if (rpc_reader_done(&rpc->reader)) {
            finish_well(rpc);
            return;
        }
        g_autoptr(GError) error = NULL;
        if (!rpc_reader_deliver(&rpc->reader, rpc, &delivered, &error)) {
            finish_with_error(rpc, error);
            return;
        }
    }
    if (rpc->method->kind == RPC_CLIENT_STREAM)
        http_set_reading(rpc->exchange, !rpc->call);
}

static void on_keepalive(void *data)
{
    Rpc *rpc = data;
    if (!http_congested(rpc->exchange))
        send_text(rpc, rpc->method->keepalive);
    timer_start(rpc->keepalive, rpc->keepalive_seconds * 1000);
}

static void on_deadline(void *data)
{
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_TIMEOUT, "the request's deadline has passed");
    finish_with_error(data, error);
}

static bool translate(Rpc *rpc, uint8_t tag, Bytes payload, GError **error)
{
    if (rpc->method->list)
        return send_item(rpc, tag, payload, error);
    if (rpc->keepalive)
        return rpc->method->event(rpc, tag, payload, error);

    GuestFeed feed;
    if (!rpc->method->ready || tag != TAG_READY ||
        !message_decode(&guest_feed_schema, payload, &feed))
        return reply_fail_garbled(error);
    rpc->method->ready(rpc, &feed);
    rpc->keepalive = timer_new(on_keepalive, rpc);
    timer_start(rpc->keepalive, rpc->keepalive_seconds * 1000);
    return true;
}

static void on_guest_message(uint8_t tag, Bytes payload, void *data)
{
    g_autoptr(GError) error = NULL;
    if (!translate(data, tag, payload, &error))
        finish_with_error(data, error);
}

static bool translate_reply(Rpc *rpc, Bytes reply, GError **error)
{
    if (rpc->method->ready && !rpc->keepalive)
        return reply_fail_garbled(error);
    return !rpc->method->reply || rpc->method->reply(rpc, reply, error);
}

static void on_guest_closed(Bytes reply, const GError *failure, void *data)
{
    Rpc *rpc = data;
    g_autoptr(GError) error = NULL;
    rpc->call = NULL;
    if (failure || !translate_reply(rpc, reply, &error))
        finish_with_error(rpc, failure ?: error);
    else
        advance(rpc);
}

bool rpc_call(Rpc *rpc, GuestOp op, const void *request)
{
    static const GuestCallHandler handler = {.message = on_guest_message,
                                             .closed = on_guest_closed};
    g_assert(!rpc->call);
    rpc->call = guest_call_start(rpc->route, op, request, &handler, rpc);
    return true;
}

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    Rpc *rpc = data;
    g_autoptr(GError) error = NULL;
    if (rpc_reader_add(&rpc->reader, bytes, &error))
        advance(rpc);
    else
        finish_with_error(rpc, error);
}

static void on_end(HttpExchange *exchange, void *data)
{
    Rpc *rpc = data;
    rpc->reader.whole = true;
    advance(rpc);
}

static void on_drained(HttpExchange *exchange, void *data)
{
    Rpc *rpc = data;
    if (rpc->call)
        guest_call_set_reading(rpc->call, true);
}

static void on_client_left(HttpExchange *exchange, const GError *error, void *data)
{
    rpc_free(data);
}

/* The head */

static bool read_number(const HttpHead *head, const char *name, uint64_t *value, GError **error)
{
    const char *text = http_header(head, name);
    return !text || g_ascii_string_to_unsigned(text, 10, 0, MAX_TIMEOUT_MS, value, NULL) ||
           fail(error, STATUS_INVALID, "%s must be a number of at most 10 digits", name);
}

static bool read_user(Rpc *rpc, const char *authorization, GError **error)
{
    static const char scheme[] = "Basic ";
    if (!authorization || g_ascii_strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return true;
    auto_buffer Buffer decoded = {0};
    bool valid = protojson_decode_bytes(bytes_of_text(authorization + strlen(scheme)), &decoded);
    Bytes pair = buffer_bytes(&decoded);
    /* Clients send no password, so the last colon ends the name, which may be USER:GROUP. */
    const uint8_t *colon = memrchr(pair.data, ':', pair.size);
    if (!valid || !colon || memchr(pair.data, '\0', pair.size))
        return fail(error, STATUS_UNKNOWN_USER, "the Authorization header names no user");
    rpc->user = g_strndup((const char *)pair.data, (size_t)(colon - pair.data));
    return true;
}

static bool read_head(Rpc *rpc, const HttpHead *head, GError **error)
{
    const char *encoding = http_header(
        head, rpc->method->kind == RPC_UNARY ? "content-encoding" : "connect-content-encoding");
    if (encoding && !g_str_equal(encoding, "identity"))
        return fail(error, STATUS_UNSUPPORTED, "compressed messages are not supported");
    if (!read_user(rpc, http_header(head, "authorization"), error) ||
        !read_number(head, "connect-timeout-ms", &rpc->timeout_ms, error) ||
        !read_number(head, "keepalive-ping-interval", &rpc->keepalive_seconds, error))
        return false;
    rpc->keepalive_seconds = rpc->keepalive_seconds ?: DEFAULT_KEEPALIVE_SECONDS;
    if (rpc->timeout_ms) {
        rpc->deadline = timer_new(on_deadline, rpc);
        timer_start(rpc->deadline, rpc->timeout_ms);
    }
    return true;
}

void rpc_serve(HttpExchange *exchange, Route *route, const RpcMethod *methods, const char *name)
{
    const HttpHead *head = http_incoming(exchange);
    const RpcMethod *method = methods;
    while (method->name && !g_str_equal(method->name, name))
        method++;
    if (!method->name) {
        reply_refusal(exchange, 404, "the service has no such method", NULL);
        return;
    }
    if (!request_has_type(head, content_type_of(method))) {
        reply_refusal(exchange, 415, "only Connect's JSON is supported: see Accept-Post",
                      &(HttpHeader){"accept-post", content_type_of(method)});
        return;
    }

    static const HttpHandler handler = {
        .body = on_body, .end = on_end, .drained = on_drained, .failed = on_client_left};
    Rpc *rpc = g_new(Rpc, 1);
    *rpc = (Rpc){exchange, route_ref(route), method, .reader = {method}};
    http_exchange_set_handler(exchange, &handler, rpc);
    g_autoptr(GError) error = NULL;
    if (!read_head(rpc, head, &error))
        finish_with_error(rpc, error);
}

const char *rpc_user(const Rpc *rpc)
{
    return rpc->user ?: "";
}

uint64_t rpc_timeout_ms(const Rpc *rpc)
{
    return rpc->timeout_ms;
}

void *rpc_state(const Rpc *rpc)
{
    return rpc->state;
}

void rpc_set_state(Rpc *rpc, void *state, GDestroyNotify destroy)
{
    rpc->state = state;
    rpc->destroy_state = destroy;
}

bool rpc_member_bytes(Rpc *rpc, const json_t *object, const char *key, Buffer *bytes,
                      GError **error)
{
    return rpc_reader_member_bytes(&rpc->reader, object, key, bytes, error);
}
