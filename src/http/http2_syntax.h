/* Heads and trailers as HTTP/2's lists of fields, in both directions. Private to this library. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "http/head.h"

/* Collects the lists that arrive on one stream. A zeroed one is ready. */
typedef struct {
    Buffer text, cookie;
    size_t size; /* of all so far, which shares one limit */
} Http2Reader;

void http2_reader_add(Http2Reader *reader, Bytes name, Bytes value);
void http2_reader_clear(Http2Reader *reader);

/* Each takes the list that was added. With `last`, that ended the stream. */
bool http2_read_request(Http2Reader *reader, bool last, ReceivedHead *received, GError **error);
/* The result may be an informational response. */
bool http2_read_response(Http2Reader *reader, bool asked_head, bool last, ReceivedHead *received,
                         GError **error);
bool http2_read_trailers(Http2Reader *reader, ReceivedHead *received, GError **error);

/* Borrows nothing. */
typedef struct {
    size_t count;
    nghttp2_nv list[];
} Http2Fields;

Http2Fields *http2_request_fields(const HttpHead *head, const char *scheme);
Http2Fields *http2_response_fields(const HttpHead *head);
Http2Fields *http2_trailer_fields(const HttpHead *trailers);
void http2_fields_free(Http2Fields *fields);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Http2Fields, http2_fields_free)
