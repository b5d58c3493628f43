#include "http/http2_syntax.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/sealed.h"

/* A request's pseudo-headers, Content-Length and TE. */
#define MAX_OWN_FIELDS 6

static void append_field(Buffer *text, Bytes name, Bytes value)
{
    buffer_append(text, name);
    buffer_append(text, BYTES("", 1));
    buffer_append(text, value);
    buffer_append(text, BYTES("", 1));
}

void http2_reader_add(Http2Reader *reader, Bytes name, Bytes value)
{
    reader->size += name.size + value.size + strlen(": \r\n");
    if (reader->size > HTTP_MAX_HEAD_SIZE)
        return;
    if (name.size != strlen("cookie") || memcmp(name.data, "cookie", name.size) != 0) {
        append_field(&reader->text, name, value);
        return;
    }
    if (buffer_size(&reader->cookie) > 0)
        buffer_append(&reader->cookie, bytes_of_text("; "));
    buffer_append(&reader->cookie, value);
}

void http2_reader_clear(Http2Reader *reader)
{
    buffer_clear(&reader->text);
    buffer_clear(&reader->cookie);
}

static bool take_text(Http2Reader *reader, ReceivedHead *received, GError **error)
{
    if (buffer_size(&reader->cookie) > 0)
        append_field(&reader->text, bytes_of_text("cookie"), buffer_bytes(&reader->cookie));
    buffer_clear(&reader->cookie);
    received->text = reader->text;
    reader->text = (Buffer){0};
    return head_check_size(reader->size, error);
}

bool http2_read_request(Http2Reader *reader, bool last, ReceivedHead *received, GError **error)
{
    if (!take_text(reader, received, error) || !received_head_finish(received, error))
        return false;
    if (last) {
        received->head.length = 0;
        received->expects_continue = false;
    }
    return head_check_request(&received->head, error);
}

bool http2_read_response(Http2Reader *reader, bool asked_head, bool last, ReceivedHead *received,
                         GError **error)
{
    HttpHead *head = &received->head;
    if (!take_text(reader, received, error) || !received_head_finish(received, error))
        return false;
    head->host = NULL;
    received->expects_continue = false;
    if (!status_has_length(head->status))
        head->length = 0;
    /* A length of 0 says that nothing follows, and trailers may. */
    else if (!asked_head && status_has_body(head->status) && (last || head->length == 0))
        head->length = last ? 0 : HTTP_UNKNOWN_LENGTH;
    return head->status < 200 || head_check_response(head, error);
}

bool http2_read_trailers(Http2Reader *reader, ReceivedHead *received, GError **error)
{
    return take_text(reader, received, error) && received_trailers_finish(received, error);
}

static Http2Fields *fields_new(const HttpHead *head)
{
    return g_malloc0(sizeof(Http2Fields) +
                     (head->header_count + MAX_OWN_FIELDS) * sizeof(nghttp2_nv));
}

/* nghttp2 puts the name in lower case. */
static void add(Http2Fields *fields, const char *name, const char *value)
{
    fields->list[fields->count++] = (nghttp2_nv){
        (uint8_t *)g_strdup(name), (uint8_t *)g_strdup(value), strlen(name), strlen(value)};
}

static void add_headers(Http2Fields *fields, const HttpHead *head)
{
    for (size_t i = 0; i < head->header_count; i++)
        add(fields, head->headers[i].name, head->headers[i].value);
}

static void add_number(Http2Fields *fields, const char *name, int64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    add(fields, name, text);
}

Http2Fields *http2_request_fields(const HttpHead *head, const char *scheme)
{
    Http2Fields *fields = fields_new(head);
    add(fields, ":method", head->method);
    add(fields, ":scheme", scheme);
    add(fields, ":authority", head->host);
    add(fields, ":path", head->target);
    add_headers(fields, head);
    if (head_announces_length(head))
        add_number(fields, "content-length", head->length);
    if (head->accepts_trailers)
        add(fields, "te", "trailers");
    return fields;
}

Http2Fields *http2_response_fields(const HttpHead *head)
{
    Http2Fields *fields = fields_new(head);
    add_number(fields, ":status", head->status);
    add_headers(fields, head);
    if (head_announces_length(head))
        add_number(fields, "content-length", head->length);
    return fields;
}

Http2Fields *http2_trailer_fields(const HttpHead *trailers)
{
    Http2Fields *fields = fields_new(trailers);
    add_headers(fields, trailers);
    return fields;
}

void http2_fields_free(Http2Fields *fields)
{
    for (nghttp2_nv *field = fields->list; field < fields->list + fields->count; field++) {
        secret_text_free((char *)field->value);
        g_free(field->name);
    }
    g_free(fields);
}
