/*
 * Each stream carries one exchange. A stream's window reopens only as its owner takes the body, so
 * a paused exchange stalls nothing else. The connection's window reopens at once, unless all its
 * streams together hold too much.
 *
 * Handlers run inside nghttp2's callbacks, where only submitting is allowed. So frames are made and
 * written in a turn of their own.
 */
#include "http/http2.h"

#include <inttypes.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>

#include "base/error.h"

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
} Connection;

typedef struct {
    GList link;
    Connection *connection;
    int32_t id;
    HttpExchange *exchange;
    bool dispatched, abandoned;
    size_t head_size, held, discarded;
    Buffer cookie, output;
} Stream;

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

static void stream_free(Stream *stream, const GError *error)
{
    Connection *connection = stream->connection;
    nghttp2_session_set_stream_user_data(connection->session, stream->id, NULL);
    g_queue_unlink(&connection->streams, &stream->link);
    connection->held -= stream->held;
    if (!stream->dispatched)
        exchange_unref(stream->exchange);
    exchange_detach(stream->exchange, error);
    buffer_clear(&stream->cookie);
    buffer_clear(&stream->output);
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
    connection->service->enter(connection->service, PHASE_CLOSED);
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
    if (!write_frames(connection) ||
        !(nghttp2_session_want_read(session) || nghttp2_session_want_write(session)))
        close_because(connection, "the session is over");
    else if (nghttp2_session_get_outbound_queue_size(session) > MAX_QUEUED_FRAMES)
        close_because(connection, "the client does not read");
    else if (connection->unfinished_head)
        connection->service->enter(connection->service, PHASE_HEAD);
    else
        connection->service->enter(connection->service,
                                   connection->streams.head ? PHASE_BUSY : PHASE_IDLE);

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
    if (stream->exchange->outgoing == OUTGOING_ENDED)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    else if (size == 0) /* The failure resets the stream, after all that was sent. */
        return stream->abandoned ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE : NGHTTP2_ERR_DEFERRED;
    return (ssize_t)size;
}

/* nghttp2 copies both, and puts the name in lower case. */
static nghttp2_nv field_of(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

static void send_continue(void *carrier)
{
    Stream *stream = carrier;
    nghttp2_nv status = field_of(":status", "100");
    nghttp2_submit_headers(stream->connection->session, NGHTTP2_FLAG_NONE, stream->id, NULL,
                           &status, 1, NULL);
    deferred_schedule(&stream->connection->turn);
}

static void send_head(void *carrier, const HttpHead *head)
{
    Stream *stream = carrier;
    char status[12], length[24];
    snprintf(status, sizeof status, "%u", head->status);
    snprintf(length, sizeof length, "%" PRId64, head->length);

    g_autofree nghttp2_nv *fields = g_new(nghttp2_nv, head->header_count + 2);
    size_t count = 0;
    fields[count++] = field_of(":status", status);
    for (size_t i = 0; i < head->header_count; i++)
        fields[count++] = field_of(head->headers[i].name, head->headers[i].value);
    if (response_has_length(head))
        fields[count++] = field_of("content-length", length);

    nghttp2_data_provider body = {.read_callback = read_output};
    if (nghttp2_submit_response(stream->connection->session, stream->id, fields, count,
                                stream->exchange->bodiless ? NULL : &body) < 0)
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

static void send_end(void *carrier)
{
    resume_stream(carrier);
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
    stream->abandoned = true;
    if (stream->exchange->outgoing == OUTGOING_NOTHING)
        reset_stream(stream, NGHTTP2_INTERNAL_ERROR);
    else
        resume_stream(stream);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    static const CarrierOps ops = {send_continue, send_head, send_body,
                                   send_end,      consumed,  abandon};
    Connection *connection = data;
    if (!connection->transport)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    Stream *stream = g_new(Stream, 1);
    *stream = (Stream){{stream}, connection, frame->hd.stream_id, exchange_new(&ops, stream)};
    g_queue_push_tail_link(&connection->streams, &stream->link);
    connection->unfinished_head = stream->id;
    return nghttp2_session_set_stream_user_data(session, stream->id, stream);
}

static void add_field(Stream *stream, Bytes name, Bytes value)
{
    Buffer *text = &stream->exchange->incoming.text;
    buffer_append(text, name);
    buffer_append(text, BYTES("", 1));
    buffer_append(text, value);
    buffer_append(text, BYTES("", 1));
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *data)
{
    Stream *stream = find_stream(session, frame->hd.stream_id);
    if (!stream || stream->dispatched) /* trailers are dropped */
        return 0;
    stream->head_size += name_size + value_size + strlen(": \r\n");
    if (stream->head_size > HTTP_MAX_HEAD_SIZE)
        return 0;
    if (!g_str_equal(name, "cookie")) {
        add_field(stream, BYTES(name, name_size), BYTES(value, value_size));
        return 0;
    }
    if (buffer_size(&stream->cookie) > 0)
        buffer_append(&stream->cookie, bytes_of_text("; "));
    buffer_append(&stream->cookie, BYTES(value, value_size));
    return 0;
}

/* Without this, nghttp2 would drop the header and pass the request on. */
static int on_invalid_header(nghttp2_session *session, const nghttp2_frame *frame,
                             const uint8_t *name, size_t name_size, const uint8_t *value,
                             size_t value_size, uint8_t flags, void *data)
{
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static bool finish_head(Stream *stream, GError **error)
{
    ReceivedHead *received = &stream->exchange->incoming;
    if (!head_check_size(stream->head_size, error))
        return false;
    if (buffer_size(&stream->cookie) > 0)
        add_field(stream, bytes_of_text("cookie"), buffer_bytes(&stream->cookie));
    buffer_clear(&stream->cookie);
    if (!received_head_finish(received, error))
        return false;
    if (stream->exchange->whole) {
        received->head.length = 0;
        received->expects_continue = false;
    }
    return head_check_request(&received->head, error);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Connection *connection = data;
    Stream *stream = find_stream(session, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    g_autoptr(HttpExchange) exchange = exchange_ref(stream->exchange);
    if (frame->hd.flags & NGHTTP2_FLAG_END_STREAM)
        exchange->whole = true;
    if (!stream->dispatched && frame->hd.type == NGHTTP2_HEADERS) {
        g_autoptr(GError) refusal = NULL;
        finish_head(stream, &refusal);
        stream->dispatched = true;
        connection->unfinished_head = 0;
        connection->service->enter(connection->service, PHASE_BUSY);
        connection->service->request(connection->service, exchange, refusal);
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
        (exchange->outgoing != OUTGOING_ENDED && !exchange->bodiless))
        fail(&error, STATUS_DISCONNECTED, "the HTTP/2 stream was reset: %s",
             nghttp2_http2_strerror(code));
    /* What it held may have kept the connection's window shut. */
    if (stream->held > 0)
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
    close_because(data, error ? error->message : "the client closed it");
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
    };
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
    if (nghttp2_session_server_new2(&session, callbacks, connection, options) < 0 ||
        nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, G_N_ELEMENTS(settings)) < 0 ||
        nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW) < 0)
        g_error("out of memory for an HTTP/2 session");
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    return session;
}

void http2_serve(Transport *transport, Bytes first, Service *service)
{
    static const TransportHandler handler = {on_received, take_turn, on_ended};
    Connection *connection = g_rc_box_new0(Connection);
    connection->transport = transport;
    connection->service = service;
    connection->session = session_new(connection);
    connection->turn = (Deferred){take_turn, connection};
    service->stop = stop;
    service->connection = connection;
    transport_start(transport, &handler, connection);
    on_received(first, connection);
}
