/*
 * Each stream carries one exchange. A stream's window reopens only as its owner takes the body, so
 * a paused exchange stalls nothing else. The connection's window reopens at once, unless all its
 * streams together hold too much.
 *
 * Handlers run inside nghttp2's callbacks, where only submitting is allowed. So frames are made and
 * written in a turn of their own.
 *
 * A client is the same connection without a service.
 */
#include "http/http2.h"

#include "base/error.h"
#include "http/http2_syntax.h"

#define MAX_STREAMS 2048
#define STREAM_WINDOW MIB
#define CONNECTION_WINDOW (16 * MIB)
#define MAX_HELD (64 * MIB)
#define MAX_QUEUED_FRAMES (8 * MAX_STREAMS)
/* Some clients lose an early response if a reset follows it, so a small body may run out. */
#define MAX_DISCARDED (4 * MIB)
#define CONGESTED_SIZE (256 * KIB)
#define WRITE_SIZE (240 * KIB)

typedef struct {
    HttpClient client;
    Transport *transport; /* NULL once closed */
    Service *service;
    nghttp2_session *session;
    GQueue streams;
    GQueue drained; /* exchanges, each with a reference */
    Deferred turn;
    bool receiving;          /* inside nghttp2, which cannot be asked to send */
    int32_t unfinished_head; /* the stream whose head is arriving */
    size_t held;             /* by all exchanges */
    size_t uncredited;       /* received, and not yet given back to the connection's window */

    /* Of a client. */
    const char *scheme;
    bool orphaned;
} Connection;

typedef struct {
    GList link;
    Connection *connection;
    int32_t id;
    HttpExchange *exchange;
    bool dispatched; /* the incoming head is whole */
    bool abandoned;
    bool asked_head;     /* of a client */
    bool ends_with_head; /* the outgoing message does */
    size_t held, discarded;
    Http2Reader reader;
    Buffer output;
    Http2Fields *trailers; /* to follow the output */
} Stream;

static const CarrierOps carrier_ops;

static void connection_clear(void *data)
{
    Connection *connection = data;
    deferred_cancel(&connection->turn);
    nghttp2_session_del(connection->session);
    g_queue_clear_full(&connection->drained, (GDestroyNotify)exchange_unref);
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

static Stream *stream_new(Connection *connection, HttpExchange *exchange)
{
    Stream *stream = g_new(Stream, 1);
    *stream = (Stream){{stream}, connection, .exchange = exchange};
    exchange->ops = &carrier_ops;
    exchange->carrier = stream;
    exchange->http2 = true;
    g_queue_push_tail_link(&connection->streams, &stream->link);
    return stream;
}

static void stream_free(Stream *stream, const GError *error)
{
    Connection *connection = stream->connection;
    nghttp2_session_set_stream_user_data(connection->session, stream->id, NULL);
    g_queue_unlink(&connection->streams, &stream->link);
    connection->held -= stream->held;
    if (!stream->dispatched && !stream->exchange->is_client)
        exchange_unref(stream->exchange);
    exchange_detach(stream->exchange, error);
    http2_reader_clear(&stream->reader);
    buffer_clear(&stream->output);
    g_clear_pointer(&stream->trailers, http2_fields_free);
    g_free(stream);
}

static Stream *find_stream(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

/* Returns false if the session has failed. */
static bool write_frames(Connection *connection)
{
    auto_buffer Buffer output = {0};
    ssize_t size = 1;
    while (size > 0 && !transport_congested(connection->transport)) {
        const uint8_t *frame;
        size = nghttp2_session_mem_send(connection->session, &frame);
        if (size > 0)
            buffer_append(&output, BYTES(frame, (size_t)size));
        if (buffer_size(&output) >= (size > 0 ? WRITE_SIZE : 1)) {
            transport_write(connection->transport, buffer_bytes(&output));
            buffer_consume(&output, buffer_size(&output));
        }
    }
    return size >= 0;
}

/* May free the connection. */
static void connection_close(Connection *connection, const GError *error)
{
    if (!connection->transport)
        return;
    while (connection->streams.head)
        stream_free(connection->streams.head->data, error);
    transport_close(g_steal_pointer(&connection->transport));
    enter(connection, PHASE_CLOSED);
    connection_unref(connection);
}

static void close_because(Connection *connection, const char *reason)
{
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_DISCONNECTED, "the HTTP/2 connection ended: %s", reason);
    connection_close(connection, error);
}

static void take_turn(void *data)
{
    g_autoptr(Connection) connection = g_rc_box_acquire(data);
    nghttp2_session *session = connection->session;
    if (!connection->transport)
        return;
    if (connection->held <= MAX_HELD && connection->uncredited > 0) {
        nghttp2_session_consume_connection(session, connection->uncredited);
        connection->uncredited = 0;
    }
    if (connection->orphaned && !connection->streams.head)
        nghttp2_session_terminate_session(session, NGHTTP2_NO_ERROR);
    if (!write_frames(connection) ||
        !(nghttp2_session_want_read(session) || nghttp2_session_want_write(session)))
        close_because(connection, "the session is over");
    else if (nghttp2_session_get_outbound_queue_size(session) > MAX_QUEUED_FRAMES)
        close_because(connection, "the peer does not read");
    else if (connection->unfinished_head)
        enter(connection, PHASE_HEAD);
    else
        enter(connection, connection->streams.head ? PHASE_BUSY : PHASE_IDLE);

    while (connection->drained.head) {
        g_autoptr(HttpExchange) exchange = g_queue_pop_head(&connection->drained);
        exchange_drained(exchange);
    }
}

static void reset_stream(Stream *stream, uint32_t code)
{
    nghttp2_submit_rst_stream(stream->connection->session, NGHTTP2_FLAG_NONE, stream->id, code);
    deferred_schedule(&stream->connection->turn);
}

static void resume_stream(Stream *stream)
{
    nghttp2_session_resume_data(stream->connection->session, stream->id);
    deferred_schedule(&stream->connection->turn);
}

static ssize_t read_output(nghttp2_session *session, int32_t id, uint8_t *memory, size_t capacity,
                           uint32_t *flags, nghttp2_data_source *source, void *data)
{
    Connection *connection = data;
    Stream *stream = find_stream(session, id);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    Bytes output = buffer_bytes(&stream->output);
    size_t size = MIN(capacity, output.size);
    memcpy(memory, output.data, size);
    buffer_consume(&stream->output, size);
    if (size < output.size)
        return (ssize_t)size;

    buffer_clear(&stream->output);
    if (size > 0 && stream->exchange->congested)
        g_queue_push_tail(&connection->drained, exchange_ref(stream->exchange));
    if (stream->trailers &&
        nghttp2_submit_trailer(session, id, stream->trailers->list, stream->trailers->count) == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    else if (stream->exchange->outgoing == OUTGOING_ENDED)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    else if (size == 0) /* The failure resets the stream, after all that was sent. */
        return stream->abandoned ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE : NGHTTP2_ERR_DEFERRED;
    return (ssize_t)size;
}

static const nghttp2_data_provider *body_of(const Stream *stream)
{
    static const nghttp2_data_provider provider = {.read_callback = read_output};
    return stream->ends_with_head ? NULL : &provider;
}

static void send_continue(void *carrier)
{
    Stream *stream = carrier;
    g_autoptr(Http2Fields) fields = http2_response_fields(&(HttpHead){.status = 100});
    nghttp2_submit_headers(stream->connection->session, NGHTTP2_FLAG_NONE, stream->id, NULL,
                           fields->list, fields->count, NULL);
    deferred_schedule(&stream->connection->turn);
}

static void send_head(void *carrier, const HttpHead *head)
{
    Stream *stream = carrier;
    g_autoptr(Http2Fields) fields = http2_response_fields(head);
    /* gRPC reports an error in a head that also ends the stream, and takes no other form. */
    stream->ends_with_head = stream->exchange->bodiless || head->length == 0;
    if (nghttp2_submit_response(stream->connection->session, stream->id, fields->list,
                                fields->count, body_of(stream)) < 0)
        reset_stream(stream, NGHTTP2_INTERNAL_ERROR);
    deferred_schedule(&stream->connection->turn);
}

static bool send_body(void *carrier, Bytes bytes)
{
    Stream *stream = carrier;
    buffer_append(&stream->output, bytes);
    resume_stream(stream);
    return buffer_size(&stream->output) >= CONGESTED_SIZE;
}

static void send_end(void *carrier, const HttpHead *trailers)
{
    Stream *stream = carrier;
    if (trailers->header_count > 0)
        stream->trailers = http2_trailer_fields(trailers);
    resume_stream(stream);
}

static void consumed(void *carrier, size_t size)
{
    Stream *stream = carrier;
    stream->held -= size;
    stream->connection->held -= size;
    nghttp2_session_consume_stream(stream->connection->session, stream->id, size);
    deferred_schedule(&stream->connection->turn);
}

static void abandon(void *carrier)
{
    Stream *stream = carrier;
    const HttpExchange *exchange = stream->exchange;
    stream->abandoned = true;
    if (exchange->is_client && !(exchange->whole && exchange->outgoing == OUTGOING_ENDED))
        reset_stream(stream, NGHTTP2_CANCEL);
    else if (exchange->outgoing == OUTGOING_NOTHING)
        reset_stream(stream, NGHTTP2_INTERNAL_ERROR);
    else
        resume_stream(stream);
}

static const CarrierOps carrier_ops = {send_continue, send_head, send_body,
                                       send_end,      consumed,  abandon};

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Connection *connection = data;
    if (!connection->transport)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (!connection->service || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    Stream *stream = stream_new(connection, exchange_new(NULL, NULL));
    connection->unfinished_head = stream->id = frame->hd.stream_id;
    return nghttp2_session_set_stream_user_data(session, stream->id, stream);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *data)
{
    Stream *stream = find_stream(session, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS)
        http2_reader_add(&stream->reader, BYTES(name, name_size), BYTES(value, value_size));
    return 0;
}

/* Without this, nghttp2 would drop the header and pass the request on. */
static int on_invalid_header(nghttp2_session *session, const nghttp2_frame *frame,
                             const uint8_t *name, size_t name_size, const uint8_t *value,
                             size_t value_size, uint8_t flags, void *data)
{
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static void begin_request(Stream *stream, bool last)
{
    Connection *connection = stream->connection;
    g_autoptr(GError) refusal = NULL;
    http2_read_request(&stream->reader, last, &stream->exchange->incoming, &refusal);
    stream->dispatched = true;
    stream->exchange->whole = last;
    connection->unfinished_head = 0;
    enter(connection, PHASE_BUSY);
    connection->service->request(connection->service, stream->exchange, refusal);
}

static bool begin_response(Stream *stream, bool last, GError **error)
{
    ReceivedHead *received = &stream->exchange->incoming;
    if (!http2_read_response(&stream->reader, stream->asked_head, last, received, error))
        return false;
    if (received->head.status < 200)
        received_head_clear(received);
    else
        stream->dispatched = stream->exchange->head_due = true;
    return true;
}

static bool read_fields(Stream *stream, bool last, GError **error)
{
    if (stream->dispatched)
        return http2_read_trailers(&stream->reader, &stream->exchange->trailers, error);
    if (stream->exchange->is_client)
        return begin_response(stream, last, error);
    begin_request(stream, last);
    return true;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Stream *stream = find_stream(session, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    g_autoptr(HttpExchange) exchange = exchange_ref(stream->exchange);
    g_autoptr(GError) error = NULL;
    bool last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->hd.type == NGHTTP2_HEADERS && !read_fields(stream, last, &error)) {
        reset_stream(stream, NGHTTP2_PROTOCOL_ERROR);
        stream_free(stream, error);
    } else if (last) {
        exchange->whole = true;
    }
    exchange_deliver(exchange);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t size, void *data)
{
    Connection *connection = data;
    Stream *stream = find_stream(session, id);
    connection->uncredited += size;
    if (!stream)
        return 0;
    if (stream->abandoned && (stream->discarded += size) > MAX_DISCARDED &&
        nghttp2_session_get_stream_local_close(session, id) == 1)
        reset_stream(stream, NGHTTP2_NO_ERROR);
    stream->held += size;
    connection->held += size;
    exchange_receive(stream->exchange, BYTES(bytes, size));
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *data)
{
    Connection *connection = data;
    Stream *stream = find_stream(session, id);
    if (connection->unfinished_head == id)
        connection->unfinished_head = 0;
    if (!stream)
        return 0;
    const HttpExchange *exchange = stream->exchange;
    g_autoptr(GError) error = NULL;
    if (code != NGHTTP2_NO_ERROR || !exchange->whole ||
        (exchange->outgoing != OUTGOING_ENDED && !stream->ends_with_head))
        fail(&error, STATUS_DISCONNECTED, "the HTTP/2 stream was reset: %s",
             nghttp2_http2_strerror(code));
    /* What it held may have kept the connection's window shut. */
    if (stream->held > 0 || connection->orphaned)
        deferred_schedule(&connection->turn);
    stream_free(stream, error);
    return 0;
}

static void on_received(Bytes bytes, void *data)
{
    g_autoptr(Connection) connection = g_rc_box_acquire(data);
    connection->receiving = true;
    ssize_t result = nghttp2_session_mem_recv(connection->session, bytes.data, bytes.size);
    connection->receiving = false;
    if (result < 0)
        close_because(connection, nghttp2_strerror((int)result));
    else
        deferred_schedule(&connection->turn);
}

static void on_ended(const GError *error, void *data)
{
    close_because(data, error ? error->message : "the peer closed it");
}

static void stop(void *data, const GError *reason)
{
    Connection *connection = data;
    if (!connection->receiving) {
        write_frames(connection);
        nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR);
        write_frames(connection);
    }
    connection_close(connection, reason);
}

static nghttp2_session *session_new(Connection *connection)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_MAX_HEAD_SIZE},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    /* Some clients take offence at the last from a server. */
    size_t count = G_N_ELEMENTS(settings) - (connection->service ? 1 : 0);
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    nghttp2_session *session = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) < 0 || nghttp2_option_new(&options) < 0)
        g_error("out of memory for an HTTP/2 session");
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, 2 * HTTP_MAX_HEAD_SIZE);
    int result = connection->service
                     ? nghttp2_session_server_new2(&session, callbacks, connection, options)
                     : nghttp2_session_client_new2(&session, callbacks, connection, options);
    if (result < 0 || nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, count) < 0 ||
        nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW) < 0)
        g_error("out of memory for an HTTP/2 session");
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return session;
}

static Connection *connection_new(Transport *transport, Service *service)
{
    static const TransportHandler handler = {on_received, take_turn, on_ended};
    Connection *connection = g_rc_box_new0(Connection);
    connection->transport = transport;
    connection->service = service;
    connection->session = session_new(connection);
    connection->turn = (Deferred){take_turn, connection};
    transport_start(transport, &handler, connection);
    return connection;
}

void http2_serve(Transport *transport, Bytes first, Service *service)
{
    service->stop = stop;
    service->connection = connection_new(transport, service);
    on_received(first, service->connection);
}

static bool client_ready(const HttpClient *client)
{
    const Connection *connection = (const Connection *)client;
    return connection->transport && nghttp2_session_check_request_allowed(connection->session);
}

static void client_request(HttpClient *client, HttpExchange *exchange, const HttpHead *head)
{
    Connection *connection = (Connection *)client;
    g_autoptr(Http2Fields) fields = http2_request_fields(head, connection->scheme);
    Stream *stream = stream_new(connection, exchange);
    stream->asked_head = g_str_equal(head->method, "HEAD");
    stream->ends_with_head = head->length == 0;
    stream->id = nghttp2_submit_request(connection->session, NULL, fields->list, fields->count,
                                        body_of(stream), stream);
    if (stream->id < 0)
        g_error("out of memory for an HTTP/2 request");
    deferred_schedule(&connection->turn);
}

static void client_free(HttpClient *client)
{
    g_autoptr(Connection) connection = (Connection *)client;
    connection->orphaned = true;
    deferred_schedule(&connection->turn);
}

HttpClient *http_client_new_http2(Transport *transport, bool over_tls)
{
    static const ClientOps ops = {client_ready, client_request, client_free};
    Connection *connection = g_rc_box_acquire(connection_new(transport, NULL));
    connection->client.ops = &ops;
    connection->scheme = over_tls ? "https" : "http";
    deferred_schedule(&connection->turn);
    return &connection->client;
}
