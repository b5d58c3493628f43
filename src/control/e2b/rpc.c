/*
 * A unary body is one message. A stream's is envelopes: a byte of flags, a big-endian length and a
 * message; the response's last envelope holds the outcome. So a stream can report an error at any
 * time, and a unary method only until its head is sent, which is put off for as long as possible.
 *
 * Only the handlers at the end of this file, and what they call last, free the Rpc.
 */
#include "control/e2b/rpc.h"

#include "base/error.h"
#include "base/loop.h"
#include "control/e2b/protojson.h"
#include "control/e2b/reply.h"

#define STREAM_CONTENT_TYPE "application/connect+json"
#define ENVELOPE_SIZE 5
#define FLAG_END_STREAM 2

/* Leaves room for the user and the capability within CHANNEL_MAX_PAYLOAD. */
#define MAX_MESSAGE_SIZE (1536 * KIB)
#define MAX_BULK_MESSAGE_SIZE (64 * MIB)
/* What all RPCs together may hold beyond MAX_MESSAGE_SIZE each. */
#define MAX_BULK_MEMORY (512 * MIB)
/* From this size on, a bulk string is kept out of the JSON tree, where BULK_MARK stands for it. */
#define MIN_BULK_SIZE (64 * KIB)
#define BULK_MARK "*"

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
    Timer *deadline, *keepalive;
    void *state;
    GDestroyNotify destroy_state;

    Buffer incoming;
    Bytes bulk;           /* in `incoming`, until the method takes it */
    size_t bulk_memory;   /* this RPC's share */
    bool incoming_whole;  /* the client has sent all */
    size_t request_count; /* messages given to the method */

    Buffer outgoing;       /* of a unary response */
    size_t response_count; /* messages, or elements of the list */
    bool head_sent;
};

typedef struct {
    const char *name;
    unsigned http_status;
} Code;

static size_t bulk_memory;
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
    bulk_memory -= rpc->bulk_memory;
    buffer_clear(&rpc->incoming);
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
    uint32_t size = GUINT32_TO_BE((uint32_t)(buffer_size(&envelope) - ENVELOPE_SIZE));
    uint8_t *start = envelope.memory + envelope.start;
    start[0] = flags;
    memcpy(start + 1, &size, sizeof size);
    send_piece(rpc, &envelope);
}

Buffer *rpc_message_begin(Rpc *rpc)
{
    if (rpc->method->kind == RPC_UNARY)
        return &rpc->outgoing;
    buffer_append(&envelope, BYTES((uint8_t[ENVELOPE_SIZE]){0}, ENVELOPE_SIZE));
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

static void finish_with_error(Rpc *rpc, const GError *error)
{
    Code code = code_of(error_status(error));
    g_autoptr(json_t) outcome =
        json_pack("{s:s, s:o}", "code", code.name, "message", json_text(error->message));

    /* Clients know a dead sandbox by a 502 or a broken connection, never by an outcome. */
    if (reply_is_lost(error)) {
        if (!rpc->head_sent)
            reply_error(g_steal_pointer(&rpc->exchange), rpc->route->execution.sandbox, error);
    } else if (rpc->method->kind != RPC_UNARY) {
        end_stream(rpc, json_pack("{s:O}", "error", outcome));
    } else if (!rpc->head_sent) {
        buffer_clear(&rpc->outgoing);
        json_append(outcome, &rpc->outgoing);
        reply_json(g_steal_pointer(&rpc->exchange), code.http_status, buffer_bytes(&rpc->outgoing));
    }
    rpc_free(rpc);
}

/* The request */

static bool check_size(const Rpc *rpc, size_t size, GError **error)
{
    size_t limit = rpc->method->bulk ? MAX_BULK_MESSAGE_SIZE : MAX_MESSAGE_SIZE;
    return size <= limit ||
           fail(error, STATUS_TOO_LARGE, "a message for %s may have %zu KiB at most",
                rpc->method->name, limit / KIB);
}

static bool gather(Rpc *rpc, Bytes bytes, GError **error)
{
    size_t size = buffer_size(&rpc->incoming) + bytes.size;
    if (rpc->method->kind != RPC_CLIENT_STREAM && !check_size(rpc, size, error))
        return false;
    if (size > MAX_MESSAGE_SIZE + rpc->bulk_memory) {
        size_t more = size - MAX_MESSAGE_SIZE - rpc->bulk_memory;
        if (bulk_memory + more > MAX_BULK_MEMORY)
            return fail(error, STATUS_EXHAUSTED, "too many large messages are under way");
        rpc->bulk_memory += more;
        bulk_memory += more;
    }
    buffer_append(&rpc->incoming, bytes);
    return true;
}

/* Leaves `message->data` NULL if no whole message waits. It is valid until more is gathered. */
static bool take_message(Rpc *rpc, Bytes *message, GError **error)
{
    Bytes waiting = buffer_bytes(&rpc->incoming);
    bool single = rpc->method->kind != RPC_CLIENT_STREAM;
    if (single && !rpc->incoming_whole)
        return true;
    if (rpc->method->kind == RPC_UNARY) {
        *message = waiting;
        return true;
    }

    uint32_t size = 0;
    if (waiting.size >= ENVELOPE_SIZE) {
        if (waiting.data[0] != 0)
            return fail(error, STATUS_UNSUPPORTED, "compressed messages are not supported");
        memcpy(&size, waiting.data + 1, sizeof size);
        size = GUINT32_FROM_BE(size);
        if (!check_size(rpc, size, error))
            return false;
    }
    if (single && waiting.size != ENVELOPE_SIZE + size)
        return fail(error, STATUS_INVALID, "the body must be exactly one enveloped message");
    if (waiting.size < ENVELOPE_SIZE + size)
        return !rpc->incoming_whole || waiting.size == 0 ||
               fail(error, STATUS_INVALID, "the body ends within a message");
    *message = BYTES(waiting.data + ENVELOPE_SIZE, size);
    buffer_consume(&rpc->incoming, ENVELOPE_SIZE + size);
    return true;
}

/* A string that is most of a message covers its middle. One with escapes is left to the parser. */
static Bytes find_bulk(Bytes message)
{
    size_t half = message.size / 2;
    const uint8_t *open = memrchr(message.data, '"', half);
    const uint8_t *close = memchr(message.data + half, '"', message.size - half);
    if (!open || !close)
        return (Bytes){0};
    Bytes text = BYTES(open + 1, (size_t)(close - open - 1));
    return text.size < MIN_BULK_SIZE || memchr(text.data, '\\', text.size) ? (Bytes){0} : text;
}

static bool deliver(Rpc *rpc, Bytes message, GError **error)
{
    auto_buffer Buffer rest = {0};
    rpc->bulk = rpc->method->bulk ? find_bulk(message) : (Bytes){0};
    if (message.size - rpc->bulk.size > MAX_MESSAGE_SIZE)
        return fail(error, STATUS_TOO_LARGE, "so large a message must be base64 without escapes");
    if (rpc->bulk.data) {
        size_t before = (size_t)(rpc->bulk.data - message.data), after = before + rpc->bulk.size;
        buffer_append(&rest, BYTES(message.data, before));
        buffer_append(&rest, bytes_of_text(BULK_MARK));
        buffer_append(&rest, BYTES(message.data + after, message.size - after));
        message = buffer_bytes(&rest);
    }

    rpc->request_count++;
    g_autoptr(json_t) tree = json_parse_object(message, error);
    if (!tree || !rpc->method->request(rpc, tree, error))
        return false;
    return !rpc->bulk.data || fail(error, STATUS_INVALID, "only the data may be so long a string");
}

bool rpc_member_bytes(Rpc *rpc, const json_t *object, const char *key, Buffer *bytes,
                      GError **error)
{
    const char *member = "";
    if (!json_member_text(object, key, &member, error))
        return false;
    Bytes text = bytes_of_text(member);
    if (rpc->bulk.data && g_str_equal(member, BULK_MARK)) {
        text = rpc->bulk;
        rpc->bulk = (Bytes){0};
    }
    return protojson_decode_bytes(text, bytes) ||
           fail(error, STATUS_INVALID, "%s must be base64", key);
}

static bool all_delivered(const Rpc *rpc)
{
    if (rpc->method->kind != RPC_CLIENT_STREAM)
        return rpc->request_count > 0;
    return rpc->incoming_whole && buffer_size(&rpc->incoming) == 0;
}

/* Gives the method the messages that wait, until it starts a call. May free the Rpc. */
static void advance(Rpc *rpc)
{
    while (!rpc->call) {
        if (all_delivered(rpc)) {
            finish_well(rpc);
            return;
        }
        g_autoptr(GError) error = NULL;
        Bytes message = {0};
        if (!take_message(rpc, &message, &error) ||
            (message.data && !deliver(rpc, message, &error))) {
            finish_with_error(rpc, error);
            return;
        }
        if (!message.data)
            break;
    }
    if (rpc->method->kind == RPC_CLIENT_STREAM)
        http_set_reading(rpc->exchange, !rpc->call);
    else if (rpc->call)
        buffer_clear(&rpc->incoming);
}

/* Handlers */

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
    g_autoptr(GError) error = NULL;
    if (gather(data, bytes, &error))
        advance(data);
    else
        finish_with_error(data, error);
}

static void on_end(HttpExchange *exchange, void *data)
{
    Rpc *rpc = data;
    rpc->incoming_whole = true;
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
    *rpc = (Rpc){.exchange = exchange, .route = route_ref(route), .method = method};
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
