/* Compares text that may be escaped with what it would stand for. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Each is the byte that begins an escape. */
typedef enum {
    ESCAPING_NONE = -1,
    ESCAPING_URL = '%', /* and a '+' may be a space */
    ESCAPING_JSON = '\\',
    ESCAPING_HTML = '&',
} Escaping;

typedef enum {
    ESCAPE_DIFFERS,
    ESCAPE_UNDECIDED, /* the text ends too soon */
    ESCAPE_MATCHES,
} EscapeMatch;

/* Whether `text` starts with `wanted`, however much of that is escaped. `size` is how far. */
EscapeMatch escape_match(Escaping escaping, Bytes text, Bytes wanted, size_t *size);
bool escape_equal(Escaping escaping, Bytes text, const char *wanted);

/* For ESCAPING_NONE, ESCAPING_URL, and the inside of a string of ESCAPING_JSON. */
void escape_append(Escaping escaping, const char *text, Buffer *output);
