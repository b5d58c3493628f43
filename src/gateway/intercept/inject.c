#include "gateway/intercept/inject.h"

#include "base/error.h"
#include "base/sealed.h"
#include "gateway/intercept/escape.h"
#include "http/multipart.h"
#include "wire/egress.h"

#define INJECTION_FOREACH(injection, list) \
    for (Bytes rest = (list); message_list_next(&injection_schema, &rest, &(injection));)

/* Takes what comes before the separator, and that too, off `text`. */
static Bytes split_off(Bytes *text, char separator)
{
    const uint8_t *end = memchr(text->data, separator, text->size);
    Bytes first = BYTES(text->data, end ? (size_t)(end - text->data) : text->size);
    *text = bytes_after(*text, first.size + (end ? 1 : 0));
    return first;
}

static char *set_parameter(const char *target, const Injection *injection)
{
    auto_secret_buffer Buffer result = {0};
    Bytes query = bytes_of_text(target);
    buffer_append(&result, split_off(&query, '?'));
    buffer_append(&result, bytes_of_text("?"));
    while (query.size > 0) {
        Bytes parameter = split_off(&query, '&'), value = parameter;
        if (escape_equal(ESCAPING_URL, split_off(&value, '='), injection->name))
            continue;
        buffer_append(&result, parameter);
        buffer_append(&result, bytes_of_text("&"));
    }
    escape_append(ESCAPING_URL, injection->name, &result);
    buffer_append(&result, bytes_of_text("="));
    escape_append(ESCAPING_URL, injection->value, &result);
    return g_strndup((const char *)buffer_bytes(&result).data, buffer_size(&result));
}

void inject_head(Bytes injections, HttpDraft *request)
{
    Injection injection;
    INJECTION_FOREACH (injection, injections) {
        if (injection.kind == INJECT_HEADER)
            http_draft_set(request, injection.name, injection.value);
        else if (injection.kind == INJECT_QUERY && request->head.target[0] == '/')
            request->head.target =
                http_draft_keep(request, set_parameter(request->head.target, &injection));
    }
}

bool inject_wants_body(Bytes injections)
{
    Injection injection;
    INJECTION_FOREACH (injection, injections)
        if (injection.kind == INJECT_FIELD)
            return true;
    return false;
}

/* One pass over a body, for one field. */
typedef struct {
    const Injection *injection;
    Bytes uncopied;
    Buffer result;
} Edit;

static void replace(Edit *edit, Bytes value, Escaping escaping)
{
    if (!escape_equal(escaping, value, edit->injection->placeholder))
        return;
    size_t before = (size_t)(value.data - edit->uncopied.data);
    buffer_append(&edit->result, BYTES(edit->uncopied.data, before));
    escape_append(escaping, edit->injection->value, &edit->result);
    edit->uncopied = bytes_after(edit->uncopied, before + value.size);
}

static void edit_form(Edit *edit)
{
    for (Bytes text = edit->uncopied; text.size > 0;) {
        Bytes value = split_off(&text, '&');
        if (escape_equal(ESCAPING_URL, split_off(&value, '='), edit->injection->name))
            replace(edit, value, ESCAPING_URL);
    }
}

/* `text` starts within a string. Takes the rest of that, and the closing quote, off it. */
static Bytes split_off_string(Bytes *text)
{
    size_t size = 0;
    while (size < text->size && text->data[size] != '"')
        size += text->data[size] == '\\' ? 2 : 1;
    Bytes string = BYTES(text->data, MIN(size, text->size));
    *text = bytes_after(*text, MIN(size + 1, text->size));
    return string;
}

static bool is_lone_colon(Bytes text)
{
    size_t colons = 0;
    for (size_t i = 0; i < text.size; i++)
        if (!g_ascii_isspace(text.data[i]) && (text.data[i] != ':' || colons++ > 0))
            return false;
    return colons == 1;
}

/* A string that follows another, with only a colon between them, is that member's value. */
static void edit_json(Edit *edit)
{
    bool named = false;
    for (Bytes text = edit->uncopied; text.size > 0;) {
        Bytes between = split_off(&text, '"'), string = split_off_string(&text);
        if (named && is_lone_colon(between))
            replace(edit, string, ESCAPING_JSON);
        named = escape_equal(ESCAPING_JSON, string, edit->injection->name);
    }
}

typedef struct {
    const char *name;
    bool at_start; /* of a part with that name */
} PartFinder;

static bool on_part_begin(const char *name, const char *filename, void *data, GError **error)
{
    PartFinder *finder = data;
    finder->at_start = !filename && g_str_equal(name, finder->name);
    return true;
}

static bool on_part_end(void *data, GError **error)
{
    PartFinder *finder = data;
    finder->at_start = false;
    return true;
}

static bool on_part_content(Bytes bytes, void *data, GError **error)
{
    return on_part_end(data, error);
}

/* Reads up to the end of each line, so that it is known where a part's content starts. */
static bool edit_multipart(Edit *edit, const char *type, GError **error)
{
    static const MultipartHandler handler = {on_part_begin, on_part_content, on_part_end};
    PartFinder finder = {edit->injection->name};
    g_autoptr(Multipart) reader = multipart_new(type, &handler, &finder, error);
    if (!reader)
        return false;
    for (Bytes text = edit->uncopied; text.size > 0;) {
        Bytes line = split_off(&text, '\n');
        bool before_delimiter = line.size > 0 && line.data[line.size - 1] == '\r' &&
                                text.size >= 2 && memcmp(text.data, "--", 2) == 0;
        if (finder.at_start && before_delimiter)
            replace(edit, BYTES(line.data, line.size - 1), ESCAPING_NONE);
        if (!multipart_push(reader, BYTES(line.data, (size_t)(text.data - line.data)), error))
            return false;
    }
    return multipart_finish(reader, error);
}

/* The declared type decides, as it will for the server: else the secret could land elsewhere. */
static bool edit_body(Edit *edit, const char *type, GError **error)
{
    g_autofree char *kind = g_strchomp(g_ascii_strdown(type, (gssize)strcspn(type, ";")));
    const char *placeholder = edit->injection->placeholder;
    if (g_str_equal(kind, "application/x-www-form-urlencoded"))
        edit_form(edit);
    else if (g_str_has_suffix(kind, "json") || g_str_equal(kind, "text/plain"))
        edit_json(edit); /* a page's fetch() calls JSON plain text unless it is told better */
    else if (g_str_equal(kind, "multipart/form-data"))
        return edit_multipart(edit, type, error);
    else if (memmem(edit->uncopied.data, edit->uncopied.size, placeholder, strlen(placeholder)))
        return fail(error, STATUS_UNSUPPORTED,
                    "a placeholder is replaced only in a form or in JSON, and this is \"%s\"",
                    kind);
    return true;
}

bool inject_body(Bytes injections, const HttpHead *request, Buffer *body, GError **error)
{
    const char *type = http_header(request, "content-type");
    const char *encoding = http_header(request, "content-encoding");
    if (encoding && g_ascii_strcasecmp(encoding, "identity") != 0)
        return fail(error, STATUS_UNSUPPORTED,
                    "a placeholder cannot be replaced in a body with a Content-Encoding");
    Injection injection;
    INJECTION_FOREACH (injection, injections) {
        if (injection.kind != INJECT_FIELD)
            continue;
        Edit edit = {&injection, buffer_bytes(body)};
        bool edited = edit_body(&edit, type ? type : "", error);
        buffer_append(&edit.result, edit.uncopied);
        secret_buffer_clear(body);
        *body = edit.result;
        if (!edited)
            return false;
    }
    return true;
}
