/*
 * A connection carries one exchange at a time. The exchange is detached as soon as both of its
 * messages are whole, whether or not its owner has released it, and then the next may begin.
 *
 * Reading stops only when something is stuck: body that the owner has not taken, or input whose
 * turn has not come, such as a pipelined request. So the usual request never changes what the loop
 * watches, and a peer that goes away is noticed.
 *
 * A client is the same connection without a service.
 */
#include "http/http1.h"

#include "base/error.h"
#include "http/http1_syntax.h"

/* Copying a piece of this size costs more than a write of its own. */
#define DIRECT_WRITE_SIZE (64 * KIB)
#define CONGESTED_SIZE (256 * KIB)
#define MAX_INFORMATIONAL_RESPONSES 16

typedef enum {
    INPUT_HEAD,
    INPUT_BODY,
    INPUT_UNDECIDED, /* a request has asked for an upgrade, and the response will tell */
    INPUT_WHOLE,
} InputState;

typedef struct {
    HttpClient client;
    Transport *transport; /* NULL once closed */
    Service *service;
    HttpExchange *exchange;
    Deferred turn;
    bool keep_alive, switched;

    Http1Parser parser;
    InputState input;
    Framing input_framing;
    uint64_t unread; /* with FRAMING_LENGTH */
    Buffer backlog;

    Buffer output;
    Framing output_framing;

    /* Of a client. */
    bool asked_head, asked_upgrade, orphaned;
    unsigned informational_responses;
} Connection;

static const CarrierOps carrier_ops;

static void connection_clear(void *data)
{
    Connection *connection = data;
    deferred_cancel(&connection->turn);
    received_head_clear(&connection->parser.received);
    buffer_clear(&connection->backlog);
    buffer_clear(&connection->output);
}

static void connection_unref(Connection *connection)
{
    g_rc_box_release_full(connection, connection_clear);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Connection, connection_unref)

static void enter(Connection *connection, Phase phase)
{
    if (connection->service)
        connection->service->enter(connection->service, phase);
}

static void flush(Connection *connection)
{
    if (buffer_size(&connection->output) > 0)
        transport_write(connection->transport, buffer_bytes(&connection->output));
    buffer_clear(&connection->output);
}

/* Whether a reset serves the peer better than what is queued and an orderly end. */
static bool needs_reset(const Connection *connection)
{
    const HttpExchange *exchange = connection->exchange;
    if (!exchange)
        return false;
    if (exchange->outgoing == OUTGOING_BODY)
        return exchange->is_client || connection->output_framing == FRAMING_CLOSE;
    return exchange->is_client && connection->input == INPUT_BODY &&
           connection->output_framing == FRAMING_NONE;
}

/* An exchange that is under way fails with `error`. May free the connection. */
static void connection_close(Connection *connection, const GError *error)
{
    if (!connection->transport)
        return;
    flush(connection);
    if (needs_reset(connection))
        transport_abort(g_steal_pointer(&connection->transport));
    else
        transport_close(g_steal_pointer(&connection->transport));
    if (connection->exchange)
        exchange_detach(g_steal_pointer(&connection->exchange), error);
    enter(connection, PHASE_CLOSED);
    connection->service = NULL;
    connection_unref(connection);
}

static void expect_head(Connection *connection)
{
    connection->input = INPUT_HEAD;
    http1_parser_reset(&connection->parser, connection->service ? HTTP_REQUEST : HTTP_RESPONSE);
}

/* Moves on if the exchange is over. May free the connection. */
static void settle(Connection *connection)
{
    if (!connection->exchange || connection->exchange->outgoing != OUTGOING_ENDED ||
        connection->input != INPUT_WHOLE)
        return;
    exchange_detach(g_steal_pointer(&connection->exchange), NULL);
    if (!connection->keep_alive || connection->orphaned) {
        connection_close(connection, NULL);
        return;
    }
    expect_head(connection);
    enter(connection, PHASE_IDLE);
    deferred_schedule(&connection->turn);
}

static void switch_protocols(Connection *connection)
{
    connection->switched = true;
    connection->keep_alive = false;
    connection->input = INPUT_BODY;
    connection->input_framing = connection->output_framing = FRAMING_CLOSE;
    connection->exchange->outgoing = OUTGOING_BODY;
    connection->exchange->unsent = HTTP_UNKNOWN_LENGTH;
}

/* Closes the connection. A server first says why, unless its response has begun. */
static void reject(Connection *connection, const GError *error)
{
    if (!connection->service ||
        (connection->exchange && connection->exchange->outgoing != OUTGOING_NOTHING)) {
        connection_close(connection, error);
        return;
    }
    if (connection->exchange)
        exchange_detach(connection->exchange, error);
    connection->exchange = exchange_new(&carrier_ops, connection);
    connection->keep_alive = false;
    connection->input = INPUT_WHOLE;
    connection->service->request(connection->service, connection->exchange, error);
}

static void mark_whole(Connection *connection, Bytes following)
{
    connection->input = INPUT_WHOLE;
    connection->exchange->whole = true;
    /* Whatever follows a response was not asked for. */
    if (!connection->service && following.size > 0)
        connection->keep_alive = false;
    settle(connection);
}

static void end_message(Connection *connection, Bytes following)
{
    if (!connection->exchange)
        return;
    g_autoptr(HttpExchange) exchange = exchange_ref(connection->exchange);
    mark_whole(connection, following);
    exchange_deliver(exchange);
}

static ReceivedHead take_received(Connection *connection)
{
    ReceivedHead received = connection->parser.received;
    connection->parser.received = (ReceivedHead){0};
    return received;
}

static const HttpHead *take_head(Connection *connection, bool has_body)
{
    ReceivedHead *received = &connection->exchange->incoming;
    *received = take_received(connection);

    int64_t length = received->head.length;
    connection->input = INPUT_BODY;
    connection->unread = (uint64_t)length;
    if (!has_body || length == 0)
        connection->input_framing = FRAMING_NONE;
    else if (received->chunked)
        connection->input_framing = FRAMING_CHUNKS;
    else
        connection->input_framing = length > 0 ? FRAMING_LENGTH : FRAMING_CLOSE;
    connection->keep_alive =
        connection->parser.keep_alive && connection->input_framing != FRAMING_CLOSE;
    return &received->head;
}

static void begin_request(Connection *connection)
{
    connection->exchange = exchange_new(&carrier_ops, connection);
    g_autoptr(HttpExchange) exchange = exchange_ref(connection->exchange);
    if (take_head(connection, true)->upgrade)
        connection->input = INPUT_UNDECIDED;
    else if (connection->input_framing == FRAMING_NONE)
        mark_whole(connection, NO_BYTES);
    enter(connection, PHASE_BUSY);
    connection->service->request(connection->service, exchange, NULL);
    exchange_deliver(exchange);
}

static bool begin_response(Connection *connection, Bytes following, GError **error)
{
    unsigned status = connection->parser.received.head.status;
    if (status == 101 && !connection->asked_upgrade)
        return fail(error, STATUS_INVALID, "the server switched protocols without being asked");
    if (status < 200 && status != 101) {
        expect_head(connection);
        return ++connection->informational_responses <= MAX_INFORMATIONAL_RESPONSES ||
               fail(error, STATUS_INVALID, "the server sent too many informational responses");
    }

    g_autoptr(HttpExchange) exchange = exchange_ref(connection->exchange);
    take_head(connection, status_has_body(status) && !connection->asked_head);
    if (status == 101)
        switch_protocols(connection);
    else if (connection->input_framing == FRAMING_NONE)
        mark_whole(connection, following);
    exchange->head_due = true;
    exchange_deliver(exchange);
    return true;
}

static bool read_head(Connection *connection, Bytes *input, GError **error)
{
    if (!connection->service && !connection->exchange)
        return fail(error, STATUS_INVALID, "the server spoke without being asked");
    ParseResult result = http1_parse_head(&connection->parser, input, error);
    if (result == PARSE_MORE)
        enter(connection, PHASE_HEAD);
    else if (result == PARSE_DONE && connection->service)
        begin_request(connection);
    else if (result == PARSE_DONE)
        return begin_response(connection, *input, error);
    return result != PARSE_FAILED;
}

static void pass_body(Bytes bytes, void *data)
{
    Connection *connection = data;
    if (connection->exchange)
        exchange_receive(connection->exchange, bytes);
}

static bool read_body(Connection *connection, Bytes *input, GError **error)
{
    if (connection->input_framing == FRAMING_CHUNKS) {
        ParseResult result =
            http1_parse_chunks(&connection->parser, input, pass_body, connection, error);
        if (result == PARSE_DONE && connection->exchange) {
            connection->exchange->trailers = take_received(connection);
            end_message(connection, *input);
        }
        return result != PARSE_FAILED;
    }
    bool counted = connection->input_framing == FRAMING_LENGTH;
    Bytes body = BYTES(input->data, counted ? MIN(input->size, connection->unread) : input->size);
    *input = BYTES(input->data + body.size, input->size - body.size);
    connection->unread -= body.size;
    pass_body(body, connection);
    if (counted && connection->unread == 0)
        end_message(connection, *input);
    return true;
}

static bool is_congested(const Connection *connection)
{
    return buffer_size(&connection->output) >= CONGESTED_SIZE ||
           transport_congested(connection->transport);
}

static bool takes_input(const Connection *connection)
{
    if (!connection->transport)
        return false;
    /* A client that sends requests and reads no responses must not fill our memory. */
    if (connection->input == INPUT_HEAD)
        return !connection->service || !is_congested(connection);
    return connection->input == INPUT_BODY;
}

/* Returns how much it took. */
static size_t read_input(Connection *connection, Bytes bytes)
{
    Bytes input = bytes;
    while (input.size > 0 && takes_input(connection)) {
        g_autoptr(GError) error = NULL;
        if (!(connection->input == INPUT_HEAD ? read_head : read_body)(connection, &input, &error))
            reject(connection, error);
    }
    return bytes.size - input.size;
}

static void close_for_peer(Connection *connection)
{
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_DISCONNECTED, "the %s closed the connection",
         connection->service ? "client" : "server");
    connection_close(connection, error);
}

static void read_end(Connection *connection)
{
    if (connection->input == INPUT_BODY && connection->input_framing == FRAMING_CLOSE)
        end_message(connection, NO_BYTES);
    if (!connection->transport || connection->switched)
        return;
    if (!connection->service || !connection->service->answers_half_closed ||
        connection->input != INPUT_WHOLE) {
        close_for_peer(connection);
        return;
    }
    connection->keep_alive = false;
    if (connection->exchange->outgoing == OUTGOING_NOTHING)
        enter(connection, PHASE_HALF_CLOSED);
}

static void update_reading(Connection *connection)
{
    if (!connection->transport)
        return;
    bool stuck = buffer_size(&connection->backlog) > 0 ||
                 (connection->exchange && buffer_size(&connection->exchange->held) > 0);
    transport_set_reading(connection->transport, !stuck);
}

/* Does what calls from owners have made possible. */
static void take_turn(void *data)
{
    g_autoptr(Connection) connection = g_rc_box_acquire(data);
    if (!connection->transport)
        return;
    flush(connection);
    buffer_consume(&connection->backlog,
                   read_input(connection, buffer_bytes(&connection->backlog)));
    if (buffer_size(&connection->backlog) == 0)
        buffer_clear(&connection->backlog);
    if (connection->exchange && !is_congested(connection))
        exchange_drained(connection->exchange);
    update_reading(connection);
}

static void on_received(Bytes bytes, void *data)
{
    g_autoptr(Connection) connection = g_rc_box_acquire(data);
    size_t taken = buffer_size(&connection->backlog) == 0 ? read_input(connection, bytes) : 0;
    buffer_append(&connection->backlog, BYTES(bytes.data + taken, bytes.size - taken));
    update_reading(connection);
}

static void on_ended(const GError *error, void *data)
{
    g_autoptr(Connection) connection = g_rc_box_acquire(data);
    if (error)
        connection_close(connection, error);
    else
        read_end(connection);
}

/* In HTTP itself, a client that stops sending has gone away. */
static void on_hung_up(void *data)
{
    Connection *connection = data;
    if (connection->service && !connection->service->answers_half_closed && !connection->switched)
        close_for_peer(connection);
}

static void queue_text(Connection *connection, const char *text)
{
    buffer_append(&connection->output, bytes_of_text(text));
    deferred_schedule(&connection->turn);
}

static void send_continue(void *carrier)
{
    queue_text(carrier, "HTTP/1.1 100 Continue\r\n\r\n");
}

static void queue_head(Connection *connection, const HttpHead *head, Framing framing)
{
    connection->output_framing = framing;
    http1_write_head(&connection->output, head, framing, !connection->keep_alive);
    deferred_schedule(&connection->turn);
}

static void send_head(void *carrier, const HttpHead *head)
{
    Connection *connection = carrier;
    HttpExchange *exchange = connection->exchange;
    if (connection->service->answers_half_closed)
        enter(connection, PHASE_BUSY);
    if (head->status == 101) {
        switch_protocols(connection);
    } else if (connection->input == INPUT_UNDECIDED) {
        mark_whole(connection, NO_BYTES);
        deferred_schedule(&exchange->delivery);
    }
    /* Nobody knows whether a body that was never invited will come. */
    if (exchange->incoming.expects_continue)
        connection->keep_alive = false;

    Framing framing = FRAMING_CHUNKS;
    if (exchange->bodiless)
        framing = FRAMING_NONE;
    else if (exchange->unsent != HTTP_UNKNOWN_LENGTH)
        framing = FRAMING_LENGTH;
    else if (connection->switched || connection->parser.old_version)
        framing = FRAMING_CLOSE;
    queue_head(connection, head, framing);
}

static bool send_body(void *carrier, Bytes bytes)
{
    Connection *connection = carrier;
    bool chunked = connection->output_framing == FRAMING_CHUNKS;
    if (chunked)
        http1_write_chunk_size(&connection->output, bytes.size);
    if (bytes.size >= DIRECT_WRITE_SIZE) {
        flush(connection);
        transport_write(connection->transport, bytes);
    } else {
        buffer_append(&connection->output, bytes);
    }
    queue_text(connection, chunked ? "\r\n" : "");
    return is_congested(connection);
}

static void send_end(void *carrier, const HttpHead *trailers)
{
    Connection *connection = carrier;
    if (connection->output_framing == FRAMING_CHUNKS) {
        http1_write_last_chunk(&connection->output, trailers);
        deferred_schedule(&connection->turn);
    } else if (connection->output_framing == FRAMING_CLOSE) {
        flush(connection);
        transport_shutdown(connection->transport);
    }
    settle(connection);
}

static void consumed(void *carrier, size_t size)
{
    Connection *connection = carrier;
    deferred_schedule(&connection->turn);
}

static void abandon(void *carrier)
{
    Connection *connection = carrier;
    /* A client that was promised the connection may already count on it. */
    if (connection->service && connection->keep_alive &&
        connection->exchange->outgoing == OUTGOING_ENDED)
        enter(connection, PHASE_DISCARDING);
    else
        connection_close(connection, NULL);
}

static const CarrierOps carrier_ops = {send_continue, send_head, send_body,
                                       send_end,      consumed,  abandon};

static Connection *connection_new(Transport *transport, Service *service)
{
    static const TransportHandler handler = {on_received, take_turn, on_ended, on_hung_up};
    Connection *connection = g_rc_box_new0(Connection);
    connection->transport = transport;
    connection->service = service;
    connection->turn = (Deferred){take_turn, connection};
    connection->keep_alive = true;
    expect_head(connection);
    transport_start(transport, &handler, connection);
    return connection;
}

static void stop(void *data, const GError *reason)
{
    Connection *connection = data;
    bool head_begun = connection->input == INPUT_HEAD && connection->parser.overhead > 0;
    if (head_begun && error_status(reason) == STATUS_TIMEOUT)
        reject(connection, reason);
    else
        connection_close(connection, reason);
}

void http1_serve(Transport *transport, Bytes first, Service *service)
{
    service->stop = stop;
    service->connection = connection_new(transport, service);
    on_received(first, service->connection);
}

static bool client_ready(const HttpClient *client)
{
    const Connection *connection = (const Connection *)client;
    return connection->transport && !connection->exchange && buffer_size(&connection->backlog) == 0;
}

static void client_request(HttpClient *client, HttpExchange *exchange, const HttpHead *head)
{
    Connection *connection = (Connection *)client;
    exchange->ops = &carrier_ops;
    exchange->carrier = connection;
    connection->exchange = exchange;
    connection->asked_head = g_str_equal(head->method, "HEAD");
    connection->asked_upgrade = head->upgrade;
    connection->informational_responses = 0;
    Framing framing = head->length > 0 ? FRAMING_LENGTH : FRAMING_NONE;
    queue_head(connection, head, head->length < 0 ? FRAMING_CHUNKS : framing);
}

static void client_free(HttpClient *client)
{
    g_autoptr(Connection) connection = (Connection *)client;
    connection->orphaned = true;
    if (!connection->exchange)
        connection_close(connection, NULL);
}

HttpClient *http_client_new(Transport *transport)
{
    static const ClientOps ops = {client_ready, client_request, client_free};
    Connection *connection = g_rc_box_acquire(connection_new(transport, NULL));
    connection->client.ops = &ops;
    return &connection->client;
}
