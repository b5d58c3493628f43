#include "http/http1_syntax.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/error.h"

static void append_text(Buffer *buffer, const char *text)
{
    buffer_append(buffer, bytes_of_text(text));
}

static int on_text(llhttp_t *llhttp, const char *text, size_t size)
{
    Http1Parser *parser = llhttp->data;
    buffer_append(&parser->received.text, BYTES(text, size));
    return HPE_OK;
}

static int on_text_complete(llhttp_t *llhttp)
{
    return on_text(llhttp, "", 1);
}

static int on_message_begin(llhttp_t *llhttp)
{
    return llhttp->type == HTTP_REQUEST ? on_text(llhttp, ":path", sizeof ":path") : HPE_OK;
}

static int on_body(llhttp_t *llhttp, const char *bytes, size_t size)
{
    Http1Parser *parser = llhttp->data;
    parser->overhead = 0;
    if (size > 0)
        parser->body(BYTES(bytes, size), parser->data);
    return HPE_OK;
}

static int on_complete(llhttp_t *llhttp)
{
    return HPE_PAUSED;
}

void http1_parser_reset(Http1Parser *parser, llhttp_type_t type)
{
    static const llhttp_settings_t settings = {
        .on_message_begin = on_message_begin,
        .on_url = on_text,
        .on_url_complete = on_text_complete,
        .on_header_field = on_text,
        .on_header_field_complete = on_text_complete,
        .on_header_value = on_text,
        .on_header_value_complete = on_text_complete,
        .on_headers_complete = on_complete,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };
    received_head_clear(&parser->received);
    *parser = (Http1Parser){0};
    llhttp_init(&parser->llhttp, type, &settings);
    parser->llhttp.data = parser;
}

static ParseResult execute(Http1Parser *parser, Bytes *input, size_t size, GError **error)
{
    const char *start = (const char *)input->data;
    llhttp_errno_t result = llhttp_execute(&parser->llhttp, start, size);
    if (result == HPE_PAUSED) {
        size = (size_t)(llhttp_get_error_pos(&parser->llhttp) - start);
        llhttp_resume(&parser->llhttp);
    } else if (result != HPE_OK) {
        fail(error, STATUS_INVALID, "malformed HTTP: %s", llhttp_get_error_reason(&parser->llhttp));
        return PARSE_FAILED;
    }
    *input = BYTES(input->data + size, input->size - size);
    return result == HPE_PAUSED ? PARSE_DONE : PARSE_MORE;
}

/* What some versions of llhttp let through, and another parser might read differently. */
static bool check_line(Http1Parser *parser, Bytes piece, GError **error)
{
    parser->overhead += piece.size;
    if (!head_check_size(parser->overhead, error))
        return false;
    for (size_t i = 0; i < piece.size; i++) {
        uint8_t byte = piece.data[i];
        if (parser->last_byte == '\n' && (byte == ' ' || byte == '\t'))
            return fail(error, STATUS_INVALID, "malformed HTTP: a header is folded");
        if ((parser->last_byte == '\r') != (byte == '\n'))
            return fail(error, STATUS_INVALID, "malformed HTTP: a line does not end in CR LF");
        if (byte == '\0')
            return fail(error, STATUS_INVALID, "malformed HTTP: the head has a NUL");
        parser->last_byte = byte;
    }
    return true;
}

static bool finish_request(Http1Parser *parser, GError **error)
{
    ReceivedHead *received = &parser->received;
    HttpHead *head = &received->head;
    head->method = llhttp_method_name(parser->llhttp.method);
    if (!received->chunked && head->length == HTTP_UNKNOWN_LENGTH)
        head->length = 0;
    if (parser->old_version && !head->host)
        head->host = "";
    if (parser->old_version || head->length == 0)
        received->expects_continue = false;
    /* A server may ignore any upgrade. The one to HTTP/2 would carry requests past a proxy. */
    if (head->upgrade &&
        (head->length != 0 || parser->old_version || strcasestr(head->upgrade, "h2c")))
        head->upgrade = NULL;
    return head_check_request(head, error);
}

static bool finish_response(Http1Parser *parser, GError **error)
{
    HttpHead *head = &parser->received.head;
    head->status = parser->llhttp.status_code;
    head->host = NULL;
    parser->received.expects_continue = false;
    if (head->status != 101)
        head->upgrade = NULL;
    if (!status_has_length(head->status))
        head->length = head->status == 101 ? HTTP_UNKNOWN_LENGTH : 0;
    bool informational = head->status / 100 == 1 && head->status != 101;
    return informational || head_check_response(head, error);
}

static bool finish_head(Http1Parser *parser, GError **error)
{
    const llhttp_t *llhttp = &parser->llhttp;
    if (llhttp->http_major != 1 || llhttp->http_minor > 1)
        return fail(error, STATUS_INVALID, "malformed HTTP: the version is not 1.0 or 1.1");
    if (!received_head_finish(&parser->received, error))
        return false;
    parser->overhead = 0;
    parser->old_version = llhttp->http_minor == 0;
    parser->keep_alive = !parser->old_version && !(llhttp->flags & F_CONNECTION_CLOSE);
    if (parser->received.chunked && (parser->old_version || !(llhttp->flags & F_CHUNKED)))
        return fail(error, STATUS_INVALID, "malformed HTTP: Transfer-Encoding is not valid here");
    if (!llhttp->upgrade)
        parser->received.head.upgrade = NULL;
    return llhttp->type == HTTP_REQUEST ? finish_request(parser, error)
                                        : finish_response(parser, error);
}

ParseResult http1_parse_head(Http1Parser *parser, Bytes *input, GError **error)
{
    /* A line at a time, so that check_line() never sees the body. */
    ParseResult result = PARSE_MORE;
    while (result == PARSE_MORE && input->size > 0) {
        const uint8_t *end = memchr(input->data, '\n', input->size);
        size_t size = end ? (size_t)(end + 1 - input->data) : input->size;
        if (!check_line(parser, BYTES(input->data, size), error))
            return PARSE_FAILED;
        result = execute(parser, input, size, error);
    }
    return result == PARSE_DONE && !finish_head(parser, error) ? PARSE_FAILED : result;
}

ParseResult http1_parse_chunks(Http1Parser *parser, Bytes *input,
                               void (*body)(Bytes bytes, void *data), void *data, GError **error)
{
    parser->body = body;
    parser->data = data;
    parser->overhead += input->size;
    ParseResult result = execute(parser, input, input->size, error);
    if (result == PARSE_MORE && parser->overhead > HTTP_MAX_HEAD_SIZE) {
        fail(error, STATUS_TOO_LARGE, "a chunk's extensions or the trailers are too large");
        return PARSE_FAILED;
    }
    if (result == PARSE_DONE && !received_trailers_finish(&parser->received, error))
        return PARSE_FAILED;
    return result;
}

static const char *reason_phrase(unsigned status)
{
    /* Some WebSocket clients compare the whole line. No client reads any other. */
    if (status == 101)
        return "Switching Protocols";
    static const char *const classes[] = {
        [2] = "OK", [3] = "Redirection", [4] = "Client Error", [5] = "Server Error"};
    return status / 100 < G_N_ELEMENTS(classes) ? classes[status / 100] : "Unknown";
}

static void write_field(Buffer *output, const char *name, const char *value)
{
    append_text(output, name);
    append_text(output, ": ");
    append_text(output, value);
    append_text(output, "\r\n");
}

static void write_headers(Buffer *output, const HttpHead *head)
{
    for (size_t i = 0; i < head->header_count; i++)
        write_field(output, head->headers[i].name, head->headers[i].value);
}

void http1_write_head(Buffer *output, const HttpHead *head, Framing framing, bool closing)
{
    char text[64];
    if (head->status) {
        snprintf(text, sizeof text, "HTTP/1.1 %u %s\r\n", head->status,
                 reason_phrase(head->status));
        append_text(output, text);
    } else {
        append_text(output, head->method);
        append_text(output, " ");
        append_text(output, head->origin ? head->origin : "");
        append_text(output, head->target);
        append_text(output, " HTTP/1.1\r\n");
        write_field(output, "Host", head->host);
    }
    write_headers(output, head);

    if (head->upgrade && (!head->status || head->status == 101)) {
        write_field(output, "Connection", "Upgrade");
        write_field(output, "Upgrade", head->upgrade);
    } else {
        if (framing == FRAMING_CHUNKS) {
            write_field(output, "Transfer-Encoding", "chunked");
        } else if (head_announces_length(head)) {
            snprintf(text, sizeof text, "%" PRId64, head->length);
            write_field(output, "Content-Length", text);
        }
        if (!head->status && head->accepts_trailers)
            append_text(output, "TE: trailers\r\nConnection: TE\r\n");
        if (closing)
            write_field(output, "Connection", "close");
    }
    append_text(output, "\r\n");
}

void http1_write_chunk_size(Buffer *output, size_t size)
{
    char text[24];
    snprintf(text, sizeof text, "%zx\r\n", size);
    append_text(output, text);
}

void http1_write_last_chunk(Buffer *output, const HttpHead *trailers)
{
    http1_write_chunk_size(output, 0);
    write_headers(output, trailers);
    append_text(output, "\r\n");
}
