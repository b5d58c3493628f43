/* A body is inflated if it came compressed, then masked, then cut to the guest's range. */
#include "gateway/intercept/screen.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/error.h"
#include "gateway/intercept/messages.h"
#include "gateway/intercept/range.h"
#include "wire/egress.h"

/* Deflate can shrink by a factor of about 1000, so this gives at most 1 MiB. */
#define COMPRESSED_PIECE_SIZE KIB
#define INFLATED_PIECE_SIZE (16 * KIB)
#define GZIP_OR_ZLIB (MAX_WBITS + 32)

struct Screen {
    Mask *mask;
    Range range;
    Messages messages;
    z_stream *inflater;
};

Screen *screen_new(Bytes injections)
{
    g_autoptr(Mask) mask = mask_new();
    for (Injection injection; message_list_next(&injection_schema, &injections, &injection);)
        TEXT_LIST_FOREACH (secret, injection.secrets)
            mask_add(mask, secret);
    if (mask_reach(mask) == 0)
        return NULL;
    Screen *screen = g_new0(Screen, 1);
    screen->messages.mask = screen->mask = g_steal_pointer(&mask);
    return screen;
}

void screen_free(Screen *screen)
{
    if (screen->inflater)
        inflateEnd(screen->inflater);
    g_free(screen->inflater);
    messages_clear(&screen->messages);
    mask_free(screen->mask);
    g_free(screen);
}

void screen_request(Screen *screen, HttpDraft *request)
{
    static const char *const other_compression[] = {
        "connect-accept-encoding", "grpc-accept-encoding", "sec-websocket-extensions"};
    for (size_t i = 0; i < G_N_ELEMENTS(other_compression); i++)
        http_draft_remove(request, other_compression[i]);

    range_widen(&screen->range, request, mask_reach(screen->mask));
    const char *accepted = http_header(&request->head, "accept-encoding");
    bool gzip = accepted && strcasestr(accepted, "gzip") && !screen->range.widened;
    http_draft_set(request, "accept-encoding", gzip ? "gzip" : "identity");
}

void screen_headers(const Screen *screen, HttpDraft *draft)
{
    for (unsigned i = 0; i < draft->headers->len; i++) {
        HttpHeader *header = &g_array_index(draft->headers, HttpHeader, i);
        header->name = http_draft_keep(draft, mask_text(screen->mask, header->name));
        header->value = http_draft_keep(draft, mask_text(screen->mask, header->value));
    }
    if (draft->head.upgrade)
        draft->head.upgrade = http_draft_keep(draft, mask_text(screen->mask, draft->head.upgrade));
}

static bool undo_encodings(Screen *screen, HttpDraft *response, GError **error)
{
    static const char *const deflated[] = {"gzip", "x-gzip", "deflate", NULL};
    for (size_t i = 0; i < response->head.header_count; i++) {
        const HttpHeader *header = &response->head.headers[i];
        if (!g_str_equal(header->name, "content-encoding"))
            continue;
        g_autofree char *encoding = g_ascii_strdown(header->value, -1);
        if (!*encoding || g_str_equal(encoding, "identity"))
            continue;
        if (!g_strv_contains(deflated, encoding) || screen->inflater || screen->range.narrowing)
            return fail(error, STATUS_UNSUPPORTED,
                        "a response with Content-Encoding %s cannot be masked", header->value);
        screen->inflater = g_new0(z_stream, 1);
        if (inflateInit2(screen->inflater, GZIP_OR_ZLIB) != Z_OK)
            g_error("out of memory for an inflater");
        response->head.length = HTTP_UNKNOWN_LENGTH;
    }
    http_draft_remove(response, "content-encoding");
    return true;
}

static MessagesKind kind_of(const HttpHead *response)
{
    if (response->upgrade && g_ascii_strcasecmp(response->upgrade, "websocket") == 0)
        return MESSAGES_WEBSOCKET;
    const char *type = http_header(response, "content-type");
    bool enveloped = type && response->status == 200 &&
                     (g_str_has_prefix(type, "application/connect+") ||
                      (g_str_has_prefix(type, "application/grpc") && !strstr(type, "-text")));
    return enveloped ? MESSAGES_ENVELOPES : MESSAGES_ONE;
}

bool screen_response(Screen *screen, HttpDraft *response, GError **error)
{
    screen->messages.kind = kind_of(&response->head);
    /* First, so that an error quotes no secret. */
    screen_headers(screen, response);
    return range_narrow(&screen->range, response, error) &&
           (response->head.length == 0 || undo_encodings(screen, response, error));
}

static bool inflate_piece(Screen *screen, Bytes piece, Buffer *output, GError **error)
{
    z_stream *inflater = screen->inflater;
    inflater->next_in = piece.data;
    inflater->avail_in = (unsigned)piece.size;
    do {
        uint8_t plain[INFLATED_PIECE_SIZE];
        inflater->next_out = plain;
        inflater->avail_out = sizeof plain;
        int result = inflate(inflater, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return fail(error, STATUS_INVALID, "the response's compression is damaged");
        if (!messages_mask(&screen->messages, BYTES(plain, sizeof plain - inflater->avail_out),
                           output, error))
            return false;
        if (result == Z_STREAM_END) /* another member may follow */
            inflateReset(inflater);
    } while (inflater->avail_in > 0 || inflater->avail_out == 0);
    return true;
}

/* Leaves of `output`, which was empty, only what lies in the guest's range. */
static void cut_to_range(Screen *screen, Buffer *output)
{
    Bytes all = buffer_bytes(output), kept = range_cut(&screen->range, all);
    output->start += (size_t)(kept.data - all.data);
    output->end = output->start + kept.size;
}

bool screen_body(Screen *screen, Bytes *input, Buffer *output, GError **error)
{
    Bytes piece = *input;
    if (screen->inflater)
        piece.size = MIN(piece.size, COMPRESSED_PIECE_SIZE);
    *input = bytes_after(*input, piece.size);
    if (!(screen->inflater ? inflate_piece(screen, piece, output, error)
                           : messages_mask(&screen->messages, piece, output, error)))
        return false;
    cut_to_range(screen, output);
    return true;
}

bool screen_end(Screen *screen, Buffer *output, GError **error)
{
    if (screen->inflater && screen->inflater->total_in > 0)
        return fail(error, STATUS_INVALID, "the response's compression is cut off");
    messages_end(&screen->messages, output);
    cut_to_range(screen, output);
    return true;
}
