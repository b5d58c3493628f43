#include "http/head.h"

#include "base/error.h"

#define MAX_FIELDS 512
#define MAX_CONNECTION_OPTIONS 32

#define ALPHANUMERIC G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS
#define TOKEN_CHARACTERS ALPHANUMERIC "!#$%&'*+-.^_`|~"
#define HOST_CHARACTERS ALPHANUMERIC "-._~%:[]"

/* The fields that this library consumes and writes itself. */
typedef enum {
    FIELD_METHOD,
    FIELD_PATH,
    FIELD_AUTHORITY,
    FIELD_STATUS,
    FIELD_HOST,
    FIELD_LENGTH,
    FIELD_ENCODING,
    FIELD_FIRST_REPEATABLE,
    FIELD_CONNECTION = FIELD_FIRST_REPEATABLE,
    FIELD_UPGRADE,
    FIELD_EXPECT,
    FIELD_TE,
} OwnField;

static const char *const own_fields[] = {
    [FIELD_METHOD] = ":method",
    [FIELD_PATH] = ":path",
    [FIELD_AUTHORITY] = ":authority",
    [FIELD_STATUS] = ":status",
    [FIELD_HOST] = "host",
    [FIELD_LENGTH] = "content-length",
    [FIELD_ENCODING] = "transfer-encoding",
    [FIELD_CONNECTION] = "connection",
    [FIELD_UPGRADE] = "upgrade",
    [FIELD_EXPECT] = "expect",
    [FIELD_TE] = "te",
    ":scheme",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "trailer",
};

static int find_own_field(const char *name)
{
    for (int i = 0; i < (int)G_N_ELEMENTS(own_fields); i++)
        if (g_ascii_strcasecmp(name, own_fields[i]) == 0)
            return i;
    return -1;
}

static bool consists_of(const char *text, const char *characters)
{
    return text && text[strspn(text, characters)] == '\0';
}

static bool is_token(const char *text)
{
    return consists_of(text, TOKEN_CHARACTERS) && *text;
}

static bool is_field_value(const char *text)
{
    for (; text && *text; text++)
        if (g_ascii_iscntrl(*text) && *text != '\t')
            return false;
    return text;
}

const char *http_header(const HttpHead *head, const char *name)
{
    for (size_t i = 0; i < head->header_count; i++)
        if (g_ascii_strcasecmp(head->headers[i].name, name) == 0)
            return head->headers[i].value;
    return NULL;
}

bool head_check_fields(const HttpHead *head, GError **error)
{
    for (size_t i = 0; i < head->header_count; i++) {
        const HttpHeader *header = &head->headers[i];
        if (!is_token(header->name))
            return fail(error, STATUS_INVALID, "a header's name is not valid");
        if (find_own_field(header->name) >= 0)
            return fail(error, STATUS_INVALID, "the header %s cannot be set", header->name);
        if (!is_field_value(header->value))
            return fail(error, STATUS_INVALID, "the header %s has a control character",
                        header->name);
    }
    if (head->upgrade && !is_field_value(head->upgrade))
        return fail(error, STATUS_INVALID, "the protocol to switch to has a control character");
    if (head->length < HTTP_UNKNOWN_LENGTH)
        return fail(error, STATUS_INVALID, "the body's length is negative");
    return true;
}

bool head_check_size(size_t size, GError **error)
{
    return size <= HTTP_MAX_HEAD_SIZE ||
           fail(error, STATUS_TOO_LARGE, "the head is larger than %zu bytes", HTTP_MAX_HEAD_SIZE);
}

bool head_check_request(const HttpHead *head, GError **error)
{
    if (!is_token(head->method))
        return fail(error, STATUS_INVALID, "the method is not valid");
    if (g_str_equal(head->method, "CONNECT"))
        return fail(error, STATUS_UNSUPPORTED, "the method CONNECT is not supported");
    if (!is_field_value(head->target) || strpbrk(head->target, " \t") ||
        (head->target[0] != '/' && !g_str_equal(head->target, "*")))
        return fail(error, STATUS_INVALID, "the request's target is not a path");
    if (!consists_of(head->host, HOST_CHARACTERS))
        return fail(error, STATUS_INVALID, "the Host header is missing or not valid");
    return head_check_fields(head, error);
}

bool head_check_response(const HttpHead *head, GError **error)
{
    if (head->status == 101 ? !head->upgrade : head->status < 200 || head->status > 999)
        return fail(error, STATUS_INVALID, "the status %u is not valid here", head->status);
    return head_check_fields(head, error);
}

bool head_announces_length(const HttpHead *head)
{
    /* That of a 304 speaks of a body that the client already has. */
    if (head->status)
        return status_has_length(head->status) && head->length >= (head->status == 304 ? 1 : 0);
    bool only_asks = g_str_equal(head->method, "GET") || g_str_equal(head->method, "HEAD");
    return head->length >= (only_asks ? 1 : 0);
}

/* A Connection header names more headers that belong to this connection alone. */
static bool drop_connection_options(ReceivedHead *received, const char *list, unsigned *seen,
                                    GError **error)
{
    g_auto(GStrv) options = g_strsplit(list, ",", MAX_CONNECTION_OPTIONS + 1);
    for (char **option = options; *option; option++) {
        if (++*seen > MAX_CONNECTION_OPTIONS)
            return fail(error, STATUS_TOO_LARGE, "the Connection header has too many options");
        g_strstrip(*option);
        size_t kept = 0;
        for (size_t i = 0; i < received->head.header_count; i++)
            if (g_ascii_strcasecmp(received->fields[i].name, *option) != 0)
                received->fields[kept++] = received->fields[i];
        received->head.header_count = kept;
    }
    return true;
}

static bool apply_own_fields(ReceivedHead *received, const char *const *own, GError **error)
{
    HttpHead *head = &received->head;
    head->method = own[FIELD_METHOD];
    head->target = own[FIELD_PATH];
    head->upgrade = own[FIELD_UPGRADE];
    head->accepts_trailers = own[FIELD_TE] && strcasestr(own[FIELD_TE], "trailers");
    if (own[FIELD_STATUS]) /* nghttp2 has seen that it is three digits */
        head->status = (unsigned)g_ascii_strtoull(own[FIELD_STATUS], NULL, 10);
    head->host = own[FIELD_AUTHORITY] ? own[FIELD_AUTHORITY] : own[FIELD_HOST];
    if (own[FIELD_HOST] && g_ascii_strcasecmp(own[FIELD_HOST], head->host) != 0)
        return fail(error, STATUS_INVALID, "the Host header and :authority differ");

    guint64 length = 0;
    if (own[FIELD_LENGTH] && own[FIELD_ENCODING])
        return fail(error, STATUS_INVALID, "both Content-Length and Transfer-Encoding are given");
    if (own[FIELD_LENGTH] &&
        !g_ascii_string_to_unsigned(own[FIELD_LENGTH], 10, 0, INT64_MAX, &length, NULL))
        return fail(error, STATUS_INVALID, "the Content-Length header is not valid");
    if (own[FIELD_ENCODING] && g_ascii_strcasecmp(own[FIELD_ENCODING], "chunked") != 0)
        return fail(error, STATUS_UNSUPPORTED, "the only Transfer-Encoding supported is chunked");
    head->length = own[FIELD_LENGTH] ? (int64_t)length : HTTP_UNKNOWN_LENGTH;
    received->chunked = own[FIELD_ENCODING];
    received->expects_continue =
        own[FIELD_EXPECT] && g_ascii_strcasecmp(own[FIELD_EXPECT], "100-continue") == 0;
    return true;
}

bool received_head_finish(ReceivedHead *received, GError **error)
{
    Bytes text = buffer_bytes(&received->text);
    size_t strings = 0;
    for (size_t i = 0; i < text.size; i++)
        strings += text.data[i] == '\0';
    size_t count = strings / 2;
    if (count > MAX_FIELDS)
        return fail(error, STATUS_TOO_LARGE, "the head has more than %d headers", MAX_FIELDS);

    /* End-to-end headers fill the array from its start, and Connection headers from its end. */
    HttpHeader *fields = received->fields = g_new(HttpHeader, count);
    size_t first_connection = count;
    received->head.header_count = 0;
    const char *own[G_N_ELEMENTS(own_fields)] = {0};
    char *next = (char *)text.data;
    for (size_t i = 0; i < count; i++) {
        char *name = next;
        for (; *next; next++)
            *next = g_ascii_tolower(*next);
        char *value = next + 1;
        next = value + strlen(value) + 1;
        HttpHeader field = {name, g_strchomp(value)};

        int kind = find_own_field(name);
        if (kind < 0)
            fields[received->head.header_count++] = field;
        else if (kind == FIELD_CONNECTION)
            fields[--first_connection] = field;
        else if (!own[kind])
            own[kind] = value;
        else if (kind < FIELD_FIRST_REPEATABLE)
            return fail(error, STATUS_INVALID, "the header %s is given twice", name);
    }
    received->head.headers = fields;

    unsigned options = 0;
    for (size_t i = first_connection; i < count; i++)
        if (!drop_connection_options(received, fields[i].value, &options, error))
            return false;
    return apply_own_fields(received, own, error);
}

bool received_trailers_finish(ReceivedHead *received, GError **error)
{
    return received_head_finish(received, error) && head_check_fields(&received->head, error);
}

void received_head_clear(ReceivedHead *received)
{
    buffer_clear(&received->text);
    g_free(received->fields);
    *received = (ReceivedHead){0};
}
