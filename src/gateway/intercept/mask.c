/*
 * A table tells which two bytes can begin a secret, so most text costs one look-up a byte, however
 * many secrets there are. It takes for granted that nobody escapes a letter or a digit.
 */
#include "gateway/intercept/mask.h"

#include "base/sealed.h"
#include "gateway/intercept/escape.h"

#define BASE64_GROUP 3
/* Of one byte, as in \u0026 or &#x26; */
#define LONGEST_ESCAPE 6
/* What may stand where a byte that is no letter or digit was. */
#define SUBSTITUTES "%\\&+"

struct Mask {
    GPtrArray *patterns;
    size_t longest;
    uint64_t beginnings[(UINT16_MAX + 1) / 64];
};

Mask *mask_new(void)
{
    Mask *mask = g_new0(Mask, 1);
    mask->patterns = g_ptr_array_new_with_free_func((GDestroyNotify)secret_text_free);
    return mask;
}

void mask_free(Mask *mask)
{
    g_ptr_array_unref(mask->patterns);
    explicit_bzero(mask, sizeof *mask);
    g_free(mask);
}

static void allow_beginning(Mask *mask, char first, unsigned second)
{
    unsigned pair = (uint8_t)first | (uint8_t)second << 8;
    mask->beginnings[pair / 64] |= UINT64_C(1) << pair % 64;
}

static bool may_begin(const Mask *mask, const uint8_t *text)
{
    unsigned pair = text[0] | text[1] << 8;
    return mask->beginnings[pair / 64] >> pair % 64 & 1;
}

static const char *substitutes_for(char byte)
{
    return g_ascii_isalnum(byte) ? "" : SUBSTITUTES;
}

/* Takes `pattern`. */
static void add_pattern(Mask *mask, char *pattern)
{
    if (g_ptr_array_find_with_equal_func(mask->patterns, pattern, g_str_equal, NULL)) {
        secret_text_free(pattern);
        return;
    }
    g_ptr_array_add(mask->patterns, pattern);
    mask->longest = MAX(mask->longest, strlen(pattern));

    allow_beginning(mask, pattern[0], (uint8_t)pattern[1]);
    for (const char *second = substitutes_for(pattern[1]); *second; second++)
        allow_beginning(mask, pattern[0], (uint8_t)*second);
    for (const char *first = substitutes_for(pattern[0]); *first; first++)
        for (unsigned second = 0; second <= UINT8_MAX; second++)
            allow_beginning(mask, *first, second);
}

/* Those digits that depend on the secret alone, when it starts `offset` bytes into a group. */
static void add_base64(Mask *mask, const char *secret, size_t offset)
{
    auto_secret char *shifted = g_strdup_printf("%*s%s", (int)offset, "", secret);
    size_t size = strlen(shifted), first = (offset * 8 + 5) / 6, end = size * 8 / 6;
    auto_secret char *digits = g_base64_encode((const uint8_t *)shifted, size);
    digits[end] = '\0';
    add_pattern(mask, g_strdup(digits + first));
    add_pattern(mask, g_strdup(g_strdelimit(g_strdelimit(digits + first, "+", '-'), "/", '_')));
}

void mask_add(Mask *mask, const char *secret)
{
    if (strlen(secret) < MASK_SHORTEST_SECRET)
        return;
    add_pattern(mask, g_strdup(secret));
    for (size_t offset = 0; offset < BASE64_GROUP; offset++)
        add_base64(mask, secret, offset);
}

size_t mask_reach(const Mask *mask)
{
    return mask->longest * LONGEST_ESCAPE;
}

/* The size of the longest secret that `text` starts with. False if more text could change that. */
static bool measure(const Mask *mask, Bytes text, size_t *longest)
{
    static const Escaping escapings[] = {ESCAPING_NONE, ESCAPING_URL, ESCAPING_JSON, ESCAPING_HTML};
    bool decided = true;
    for (unsigned i = 0; i < mask->patterns->len; i++) {
        const char *pattern = mask->patterns->pdata[i];
        if (text.data[0] != (uint8_t)*pattern && g_ascii_isalnum(*pattern))
            continue;
        for (size_t k = 0; k < G_N_ELEMENTS(escapings); k++) {
            size_t size;
            EscapeMatch match = escape_match(escapings[k], text, bytes_of_text(pattern), &size);
            decided &= match != ESCAPE_UNDECIDED;
            if (match == ESCAPE_MATCHES)
                *longest = MAX(*longest, size);
        }
    }
    return decided;
}

/*
 * Returns how many bytes are decided. A byte is overwritten only in passing, since secrets may
 * overlap; `hidden` carries what is left of that from one call to the next.
 */
static size_t overwrite(const Mask *mask, uint8_t *text, size_t size, bool last, size_t *hidden)
{
    size_t at = 0, hidden_end = *hidden;
    for (; at < size; at++) {
        if (at >= hidden_end)
            while (at + 1 < size && !may_begin(mask, text + at))
                at++;
        size_t found = 0;
        if (!measure(mask, BYTES(text + at, size - at), &found) && !last)
            break;
        hidden_end = MAX(hidden_end, at + found);
        if (at < hidden_end)
            text[at] = '*';
    }
    *hidden = hidden_end > at ? hidden_end - at : 0;
    return at;
}

char *mask_text(const Mask *mask, const char *text)
{
    char *copy = g_strdup(text);
    overwrite(mask, (uint8_t *)copy, strlen(copy), true, &(size_t){0});
    return copy;
}

void mask_stream(const Mask *mask, MaskStream *stream, Bytes piece, bool last, Buffer *output)
{
    Bytes held = buffer_bytes(&stream->held);
    size_t size = held.size + piece.size;
    uint8_t *text = buffer_reserve(output, size);
    memcpy(mempcpy(text, held.data, held.size), piece.data, piece.size);
    secret_buffer_clear(&stream->held);

    size_t decided = overwrite(mask, text, size, last, &stream->hidden);
    buffer_append(&stream->held, BYTES(text + decided, size - decided));
    buffer_commit(output, decided);
}

void mask_stream_clear(MaskStream *stream)
{
    secret_buffer_clear(&stream->held);
}
