/* HTTP/1.1 as text: reading heads and chunks with llhttp, and writing heads. Private. */
#pragma once

#include <llhttp.h>

#include "http/head.h"

/* How a body's end is found. */
typedef enum {
    FRAMING_NONE,
    FRAMING_LENGTH,
    FRAMING_CHUNKS,
    FRAMING_CLOSE,
} Framing;

typedef enum {
    PARSE_FAILED,
    PARSE_MORE,
    PARSE_DONE,
} ParseResult;

typedef struct {
    llhttp_t llhttp;
    ReceivedHead received; /* the head, then the trailers: for the caller to take */
    bool keep_alive, old_version;

    uint8_t last_byte;
    size_t overhead; /* bytes since the last one of a body */
    void (*body)(Bytes bytes, void *data);
    void *data;
} Http1Parser;

/* Before each message. The parser starts out zeroed. */
void http1_parser_reset(Http1Parser *parser, llhttp_type_t type);

/* Both advance `input` past what they took. */
ParseResult http1_parse_head(Http1Parser *parser, Bytes *input, GError **error);
ParseResult http1_parse_chunks(Http1Parser *parser, Bytes *input,
                               void (*body)(Bytes bytes, void *data), void *data, GError **error);

/* Of a request if `head` has no status. */
void http1_write_head(Buffer *output, const HttpHead *head, Framing framing, bool closing);
void http1_write_chunk_size(Buffer *output, size_t size);
void http1_write_last_chunk(Buffer *output, const HttpHead *trailers);
