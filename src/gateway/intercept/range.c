#include "gateway/intercept/range.h"

#include <inttypes.h>

#include "base/error.h"

/* Beyond any file, and far from overflow. */
#define OPEN_END (INT64_MAX / 2)

/* Each advances `text` past what it has read. */
static bool read_word(const char **text, const char *word)
{
    bool found = g_ascii_strncasecmp(*text, word, strlen(word)) == 0;
    *text += found ? strlen(word) : 0;
    return found;
}

static bool read_number(const char **text, int64_t *number)
{
    if (!g_ascii_isdigit(**text))
        return false;
    guint64 value = g_ascii_strtoull(*text, (char **)text, 10);
    *number = (int64_t)MIN(value, OPEN_END);
    return true;
}

static bool parse_range(Range *range, const char *text)
{
    range->last = OPEN_END;
    if (read_word(&text, "bytes=-")) {
        bool counted = read_number(&text, &range->first) && range->first > 0;
        range->first = -range->first;
        return counted && !*text;
    }
    return read_word(&text, "bytes=") && read_number(&text, &range->first) &&
           read_word(&text, "-") && (!*text || read_number(&text, &range->last)) && !*text &&
           range->first <= range->last;
}

static char *format_widened(const Range *range)
{
    int64_t first = MAX(range->first - range->margin, 0);
    if (range->first < 0)
        return g_strdup_printf("bytes=%" PRId64, range->first - range->margin);
    if (range->last == OPEN_END)
        return g_strdup_printf("bytes=%" PRId64 "-", first);
    return g_strdup_printf("bytes=%" PRId64 "-%" PRId64, first, range->last + range->margin);
}

void range_widen(Range *range, HttpDraft *request, size_t margin)
{
    /* Azure's clients use a name of their own. */
    const char *name = http_header(&request->head, "x-ms-range") ? "x-ms-range" : "range";
    const char *asked = http_header(&request->head, name);
    *range = (Range){.margin = (int64_t)margin};
    if (!asked || !strcasestr(asked, "bytes") || !g_str_equal(request->head.method, "GET"))
        return;
    http_draft_remove(request, name);
    http_draft_remove(request, "range");
    range->widened = parse_range(range, asked);
    if (range->widened)
        http_draft_add(request, name, http_draft_keep(request, format_widened(range)));
}

static bool is_part(const HttpHead *response)
{
    const char *part = http_header(response, "content-range");
    const char *type = http_header(response, "content-type");
    return response->status == 206 && ((part && read_word(&part, "bytes")) ||
                                       (type && read_word(&type, "multipart/byteranges")));
}

bool range_narrow(Range *range, HttpDraft *response, GError **error)
{
    if (!is_part(&response->head))
        return true;
    const char *text = http_header(&response->head, "content-range");
    int64_t start, end, total = OPEN_END;
    if (!range->widened || !text || !read_word(&text, "bytes ") || !read_number(&text, &start) ||
        !read_word(&text, "-") || !read_number(&text, &end) || !read_word(&text, "/"))
        return fail(error, STATUS_UNSUPPORTED, "a part that was not asked for cannot be masked");
    const char *total_text = text;
    read_number(&text, &total);

    int64_t first = range->first < 0 ? MAX(total + range->first, 0) : range->first;
    int64_t last = MIN(range->last, end + 1 == total ? end : end - range->margin);
    char *part;
    if (first >= total) {
        response->head.status = 416;
        part = g_strdup_printf("bytes */%s", total_text);
    } else if (start <= MAX(first - range->margin, 0) && first <= last) {
        range->skip = (uint64_t)(first - start);
        range->keep = (uint64_t)(last - first + 1);
        part = g_strdup_printf("bytes %" PRId64 "-%" PRId64 "/%s", first, last, total_text);
    } else {
        return fail(error, STATUS_UNSUPPORTED, "the server sent too small a part to be masked");
    }
    range->narrowing = true;
    response->head.length = (int64_t)range->keep;
    http_draft_set(response, "content-range", http_draft_keep(response, part));
    return true;
}

Bytes range_cut(Range *range, Bytes piece)
{
    if (!range->narrowing)
        return piece;
    size_t skipped = MIN(piece.size, range->skip), kept = MIN(piece.size - skipped, range->keep);
    range->skip -= skipped;
    range->keep -= kept;
    return BYTES(piece.data + skipped, kept);
}
