#include "http/multipart.h"

#include "base/error.h"

#define MAX_BOUNDARY 70
/* Room for a path of PATH_MAX bytes that are all escaped. */
#define MAX_PART_HEAD (16 * KIB)

typedef enum {
    IN_PREAMBLE,
    IN_HEAD, /* from just after a delimiter */
    IN_CONTENT,
    IN_EPILOGUE,
} State;

struct Multipart {
    const MultipartHandler *handler;
    void *data;
    char *delimiter;
    State state;
    Buffer undecided; /* part of a head, or what may be the start of a delimiter */
};

/*
 * Browsers, Node and httpx write a quote, CR and LF as percent escapes, and leave a percent sign
 * alone; so only those three are escapes. httpx and Go double a backslash, and Go puts one before a
 * quote. Node leaves it alone; so it escapes only those two, and never the quote that ends the
 * value.
 */
static const char *read_quoted(const char *text, GString *value)
{
    static const struct {
        const char *escape;
        char byte;
    } escapes[] = {{"%22", '"'}, {"%0D", '\r'}, {"%0A", '\n'}, {"\\\\", '\\'}, {"\\\"", '"'}};

    while (*text && *text != '"') {
        size_t size = 1;
        char byte = *text;
        bool last = text[1] == '"' && !strchr(text + 2, '"');
        for (size_t i = 0; i < G_N_ELEMENTS(escapes) && !last; i++) {
            if (g_str_has_prefix(text, escapes[i].escape)) {
                size = strlen(escapes[i].escape);
                byte = escapes[i].byte;
            }
        }
        g_string_append_c(value, byte);
        text += size;
    }
    return *text ? text + 1 : NULL;
}

/* Of a header's value, such as `form-data; name="a"`. NULL if it is missing or malformed. */
static char *find_parameter(const char *text, const char *wanted)
{
    while ((text = strchr(text, ';'))) {
        text += 1 + strspn(text + 1, " \t");
        size_t name_size = strcspn(text, "=;");
        bool found =
            name_size == strlen(wanted) && g_ascii_strncasecmp(text, wanted, name_size) == 0;
        text += name_size;
        if (*text != '=')
            continue;

        g_autoptr(GString) value = g_string_new(NULL);
        if (*++text == '"')
            text = read_quoted(text + 1, value);
        else
            g_string_append_len(value, text, (gssize)strcspn(text, "; \t"));
        if (!text)
            break;
        if (found)
            return g_strdup(value->str);
    }
    return NULL;
}

static bool has_prefix(const char *text, const char *prefix)
{
    return g_ascii_strncasecmp(text, prefix, strlen(prefix)) == 0;
}

Multipart *multipart_new(const char *content_type, const MultipartHandler *handler, void *data,
                         GError **error)
{
    g_autofree char *boundary = content_type && has_prefix(content_type, "multipart/form-data")
                                    ? find_parameter(content_type, "boundary")
                                    : NULL;
    if (!boundary || !*boundary || strlen(boundary) > MAX_BOUNDARY || strpbrk(boundary, "\r\n")) {
        fail(error, STATUS_INVALID, "the content type is not multipart/form-data with a boundary");
        return NULL;
    }
    Multipart *reader = g_new(Multipart, 1);
    *reader = (Multipart){handler, data, g_strconcat("\r\n--", boundary, NULL)};
    /* The first delimiter need not follow a line. */
    buffer_append(&reader->undecided, bytes_of_text("\r\n"));
    return reader;
}

void multipart_free(Multipart *reader)
{
    if (!reader)
        return;
    buffer_clear(&reader->undecided);
    g_free(reader->delimiter);
    g_free(reader);
}

static void skip(Bytes *input, size_t size)
{
    *input = BYTES(input->data + size, input->size - size);
}

static bool begin_part(Multipart *reader, Bytes head, GError **error)
{
    static const char disposition_name[] = "content-disposition:";
    if (memchr(head.data, '\0', head.size))
        return fail(error, STATUS_INVALID, "a part's head has a NUL");
    g_autofree char *text = g_strndup((const char *)head.data, head.size);
    g_auto(GStrv) lines = g_strsplit(text, "\r\n", -1);
    if (lines[0] && *g_strchomp(lines[0]))
        return fail(error, STATUS_INVALID, "the boundary appears within a part");

    for (char **line = lines; *line; line++) {
        g_autofree char *name =
            has_prefix(*line, disposition_name) ? find_parameter(*line, "name") : NULL;
        if (name) {
            g_autofree char *filename = find_parameter(*line, "filename");
            return reader->handler->begin(name, filename, reader->data, error);
        }
    }
    return fail(error, STATUS_INVALID, "a part has no Content-Disposition with a name");
}

static bool read_head(Multipart *reader, Bytes *input, GError **error)
{
    if (input->size >= 2 && memcmp(input->data, "--", 2) == 0) {
        reader->state = IN_EPILOGUE;
        return true;
    }
    const uint8_t *end = memmem(input->data, MIN(input->size, MAX_PART_HEAD), "\r\n\r\n", 4);
    if (!end)
        return input->size < MAX_PART_HEAD ||
               fail(error, STATUS_TOO_LARGE, "a part's head is larger than %zu bytes",
                    MAX_PART_HEAD);
    Bytes head = BYTES(input->data, (size_t)(end - input->data));
    skip(input, head.size + 4);
    reader->state = IN_CONTENT;
    return begin_part(reader, head, error);
}

/* How much of the input's end could be the start of a delimiter, whose only CR is its first byte.
 */
static size_t partial_delimiter_size(Bytes input, Bytes delimiter)
{
    size_t window = MIN(input.size, delimiter.size - 1);
    const uint8_t *start = memrchr(input.data + input.size - window, '\r', window);
    size_t size = start ? (size_t)(input.data + input.size - start) : 0;
    return start && memcmp(start, delimiter.data, size) == 0 ? size : 0;
}

static bool read_content(Multipart *reader, Bytes *input, GError **error)
{
    bool in_part = reader->state == IN_CONTENT;
    Bytes delimiter = bytes_of_text(reader->delimiter);
    const uint8_t *end = memmem(input->data, input->size, delimiter.data, delimiter.size);
    Bytes content =
        BYTES(input->data, end ? (size_t)(end - input->data)
                               : input->size - partial_delimiter_size(*input, delimiter));
    skip(input, content.size + (end ? delimiter.size : 0));
    if (in_part && content.size > 0 && !reader->handler->content(content, reader->data, error))
        return false;
    if (!end)
        return true;
    reader->state = IN_HEAD;
    return !in_part || reader->handler->end(reader->data, error);
}

bool multipart_push(Multipart *reader, Bytes bytes, GError **error)
{
    /* Within a large file this is nearly always empty, and nothing is copied. */
    auto_buffer Buffer joined = reader->undecided;
    reader->undecided = (Buffer){0};
    if (buffer_size(&joined) > 0) {
        buffer_append(&joined, bytes);
        bytes = buffer_bytes(&joined);
    }
    while (reader->state != IN_EPILOGUE && bytes.size > 0) {
        State before = reader->state;
        if (!(before == IN_HEAD ? read_head : read_content)(reader, &bytes, error))
            return false;
        if (reader->state == before) {
            buffer_append(&reader->undecided, bytes);
            break;
        }
    }
    return true;
}

bool multipart_finish(const Multipart *reader, GError **error)
{
    return reader->state == IN_EPILOGUE ||
           fail(error, STATUS_INVALID, "the multipart body ends before its closing boundary");
}
