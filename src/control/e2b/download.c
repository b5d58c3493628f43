/*
 * GET and HEAD /files. The head waits for the first data, so that a file which opens but cannot be
 * read still gets a proper error. After that, an error can only break the response off.
 */
#define ZLIB_CONST
#include <inttypes.h>
#include <zlib.h>

#include "base/error.h"
#include "control/e2b/files.h"
#include "control/e2b/reply.h"
#include "control/guest_call.h"
#include "http/server.h"

#define MIN_GZIP_SIZE 256
/* Loopback is far faster than zlib, so there only small files are compressed. */
#define MAX_LOCAL_GZIP_SIZE MIB
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define GZIP_MEMORY_LEVEL 8

typedef struct {
    const char *extension;
    const char *type; /* NULL if a browser must save the file rather than show it */
    bool compressed;
} Format;

typedef struct {
    HttpExchange *exchange;
    Route *route;
    GuestCall *call;
    char *name;
    bool ranged;
    GuestRead range;
    GuestReadStart start;
    uint64_t received;
    z_stream *gzip;
    bool started, head_sent;
} Download;

/* The guest wrote the file, so no type here may run scripts: no HTML, SVG, XML or JavaScript. */
static const Format formats[] = {
    {".txt", "text/plain; charset=utf-8"},
    {".json", JSON_CONTENT_TYPE},
    {".png", "image/png", true},
    {".jpg", "image/jpeg", true},
    {".jpeg", "image/jpeg", true},
    {".gif", "image/gif", true},
    {".webp", "image/webp", true},
    {".mp3", "audio/mpeg", true},
    {".mp4", "video/mp4", true},
    {".webm", "video/webm", true},
    {".gz", NULL, true},
    {".tgz", NULL, true},
    {".xz", NULL, true},
    {".zip", NULL, true},
    {".zst", NULL, true},
};

static Format format_of(const char *name)
{
    const char *extension = strrchr(name, '.') ?: "";
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
        if (g_ascii_strcasecmp(extension, formats[i].extension) == 0)
            return formats[i];
    return (Format){0};
}

static void download_free(Download *download)
{
    g_clear_pointer(&download->call, guest_call_cancel);
    g_clear_pointer(&download->exchange, http_exchange_release);
    if (download->gzip)
        deflateEnd(download->gzip);
    route_unref(download->route);
    g_free(download->gzip);
    g_free(download->name);
    g_free(download);
}

static void download_fail(Download *download, const GError *error)
{
    if (!download->head_sent)
        reply_error(g_steal_pointer(&download->exchange), download->route->execution.sandbox,
                    error);
    download_free(download);
}

static bool read_position(const char *text, uint64_t *position)
{
    return g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, position, NULL);
}

/* HTTP lets a server ignore a Range. This ignores all but one well-formed range of bytes. */
static bool read_range(const HttpHead *head, GuestRead *range)
{
    static const char unit[] = "bytes=";
    const char *header = http_header(head, "range");
    /* No validator is ever sent, so none can match. */
    if (!header || !g_str_has_prefix(header, unit) || http_header(head, "if-range"))
        return false;
    g_autofree char *first = g_strdup(header + strlen(unit));
    char *last = first;
    strsep(&last, "-");

    uint64_t from = 0, to = 0;
    if (!last || (*first && !read_position(first, &from)) || (*last && !read_position(last, &to)))
        return false;
    if (*first && (!*last || to >= from))
        *range = (GuestRead){.offset = from, .length = *last ? to - from + 1 : 0};
    else if (!*first && *last) /* The last 0 bytes are past the end of any file. */
        *range = (GuestRead){.offset = to ? 0 : INT64_MAX, .length = to, .from_end = to > 0};
    else
        return false;
    return true;
}

/* Whether the guest is about to send the part of the file that was asked for. */
static bool start_fits(const GuestReadStart *start, const GuestRead *range)
{
    if (!start->sized)
        return true;
    uint64_t offset = range->from_end ? start->size - MIN(range->length, start->size)
                                      : MIN(range->offset, start->size);
    uint64_t length = MIN(range->length ?: UINT64_MAX, start->size - offset);
    return start->size <= INT64_MAX && start->length == length &&
           (length == 0 || start->offset == offset);
}

/* Clients list gzip among others by default. Where their user asks for it, it stands alone. */
static bool wants_gzip(const Download *download)
{
    const char *accepted = http_header(http_incoming(download->exchange), "accept-encoding");
    if (g_strcmp0(accepted, "gzip") != 0 || !download->start.sized || download->ranged ||
        download->start.size < MIN_GZIP_SIZE || format_of(download->name).compressed)
        return false;
    const char *peer = http_peer_address(download->exchange);
    bool local = !*peer || g_str_equal(peer, "::1") || g_str_has_prefix(peer, "127.");
    return !local || download->start.size <= MAX_LOCAL_GZIP_SIZE;
}

static char *describe_disposition(const char *name, bool shown)
{
    const char *kind = shown ? "inline" : "attachment";
    g_autofree char *valid = g_utf8_make_valid(name, -1);
    g_autofree char *escaped = g_uri_escape_string(valid, NULL, FALSE);
    return g_strdup_printf(
        g_str_equal(escaped, name) ? "%s; filename=%s" : "%s; filename*=UTF-8''%s", kind, escaped);
}

static void send_head(Download *download)
{
    const GuestReadStart *start = &download->start;
    const char *type = format_of(download->name).type;
    g_autofree char *disposition = describe_disposition(download->name, type);
    g_autofree char *range = NULL;
    HttpHeader detail = {0};
    int64_t length = start->sized ? (int64_t)start->length : HTTP_UNKNOWN_LENGTH;

    if (download->ranged) {
        range = g_strdup_printf("bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, start->offset,
                                start->offset + start->length - 1, start->size);
        detail = (HttpHeader){"content-range", range};
    } else if (wants_gzip(download)) {
        download->gzip = g_new0(z_stream, 1);
        if (deflateInit2(download->gzip, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                         GZIP_MEMORY_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
            g_error("out of memory");
        detail = (HttpHeader){"content-encoding", "gzip"};
        length = HTTP_UNKNOWN_LENGTH;
    }
    reply_begin(download->exchange, download->ranged ? 206 : 200, length,
                (HttpHeader[]){{"content-type", type ?: "application/octet-stream"},
                               {"content-disposition", disposition},
                               {"content-security-policy", "sandbox"},
                               {"cache-control", "no-store"},
                               {"accept-ranges", start->sized ? "bytes" : "none"},
                               detail,
                               {0}});
    download->head_sent = true;
}

static void send_content(Download *download, Bytes bytes, bool last)
{
    if (!download->head_sent)
        send_head(download);
    z_stream *gzip = download->gzip;
    if (!gzip) {
        http_send_body(download->exchange, bytes);
        return;
    }

    gzip->next_in = bytes.data;
    gzip->avail_in = (uInt)bytes.size;
    do {
        uint8_t piece[32 * KIB];
        gzip->next_out = piece;
        gzip->avail_out = sizeof piece;
        deflate(gzip, last ? Z_FINISH : Z_NO_FLUSH);
        http_send_body(download->exchange, BYTES(piece, sizeof piece - gzip->avail_out));
    } while (gzip->avail_out == 0);
}

static bool read_start(Download *download, uint8_t tag, Bytes payload)
{
    download->started = tag == TAG_READY &&
                        message_decode(&guest_read_start_schema, payload, &download->start) &&
                        start_fits(&download->start, &download->range);
    download->ranged = download->ranged && download->start.sized;
    return download->started;
}

/* Ends the download where its response needs no data. */
static void on_started(Download *download)
{
    if (download->ranged && download->start.length == 0) {
        g_autofree char *range = g_strdup_printf("bytes */%" PRIu64, download->start.size);
        reply_refusal(g_steal_pointer(&download->exchange), 416, "the range is outside the file",
                      &(HttpHeader){"content-range", range});
        download_free(download);
    } else if (g_str_equal(http_incoming(download->exchange)->method, "HEAD")) {
        send_head(download);
        http_send_end(download->exchange);
        download_free(download);
    }
}

static void fail_garbled(Download *download)
{
    g_autoptr(GError) error = NULL;
    reply_fail_garbled(&error);
    download_fail(download, error);
}

static void on_guest_message(uint8_t tag, Bytes payload, void *data)
{
    Download *download = data;
    if (!download->started && read_start(download, tag, payload)) {
        on_started(download);
        return;
    }

    download->received += payload.size;
    if (!download->started || tag != TAG_DATA ||
        (download->start.sized && download->received > download->start.length)) {
        fail_garbled(download);
        return;
    }
    send_content(download, payload, false);
    if (http_congested(download->exchange))
        guest_call_set_reading(download->call, false);
}

static void on_guest_closed(Bytes reply, const GError *error, void *data)
{
    Download *download = data;
    download->call = NULL;
    if (error) {
        download_fail(download, error);
    } else if (!download->started ||
               (download->start.sized && download->received != download->start.length)) {
        fail_garbled(download);
    } else {
        send_content(download, NO_BYTES, true);
        http_send_end(download->exchange);
        download_free(download);
    }
}

static void on_drained(HttpExchange *exchange, void *data)
{
    Download *download = data;
    guest_call_set_reading(download->call, true);
}

static void on_client_left(HttpExchange *exchange, const GError *error, void *data)
{
    download_free(data);
}

void download_serve(HttpExchange *exchange, Route *route, const Query *query)
{
    static const GuestCallHandler guest_handler = {.message = on_guest_message,
                                                   .closed = on_guest_closed};
    static const HttpHandler client_handler = {.drained = on_drained, .failed = on_client_left};

    const char *path = query_get(query, "path") ?: "";
    Download *download = g_new(Download, 1);
    *download = (Download){exchange, route_ref(route), .name = g_path_get_basename(path)};
    download->ranged = read_range(http_incoming(exchange), &download->range);

    GuestRead request = download->range;
    request.user = query_get(query, "username");
    request.path = path;
    download->call = guest_call_start(route, GUEST_FILE_READ, &request, &guest_handler, download);
    http_exchange_set_handler(exchange, &client_handler, download);
}
