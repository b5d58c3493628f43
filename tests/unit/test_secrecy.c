/* How credentials get into a request, and are kept out of its response. */
#define ZLIB_CONST
#include <zlib.h>

#include "base/error.h"
#include "gateway/intercept/inject.h"
#include "gateway/intercept/mask.h"
#include "gateway/intercept/screen.h"
#include "turns.h"
#include "wire/egress.h"

#define SECRET "sk-4/x+y \"é\"&😀%41"
#define TOKEN "token-123"
#define STARS "*********"
#define LITERAL(text) BYTES(text, sizeof(text) - 1)
#define HEADERS(...)                              \
    .headers = (const HttpHeader[]){__VA_ARGS__}, \
    .header_count = sizeof((HttpHeader[]){__VA_ARGS__}) / sizeof(HttpHeader)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Screen, screen_free)

static void assert_bytes(const Buffer *buffer, Bytes expected)
{
    g_assert_cmpmem(buffer_bytes(buffer).data, buffer_size(buffer), expected.data, expected.size);
}

static HttpDraft draft_of(HttpHead head)
{
    HttpDraft draft = http_draft_new(&head);
    for (size_t i = 0; i < head.header_count; i++)
        http_draft_add(&draft, head.headers[i].name, head.headers[i].value);
    return draft;
}

static Mask *mask_of(const char *first, const char *second)
{
    Mask *mask = mask_new();
    mask_add(mask, first);
    mask_add(mask, second);
    return mask;
}

/* However the text is cut in two. */
static void assert_masked(const Mask *mask, const char *text, const char *expected)
{
    for (size_t split = 0; split <= strlen(text); split++) {
        MaskStream stream = {0};
        auto_buffer Buffer output = {0};
        mask_stream(mask, &stream, BYTES(text, split), false, &output);
        mask_stream(mask, &stream, bytes_of_text(text + split), true, &output);
        assert_bytes(&output, bytes_of_text(expected));
    }
}

static void test_escapes(void)
{
    static const char *const forms[] = {
        SECRET,
        "sk-4%2Fx%2By%20%22%C3%A9%22%26%F0%9F%98%80%2541",
        "sk%2d4/x%2by+%22%c3%a9%22%26%f0%9f%98%80%2541",
        "sk-4/x+y \\\"é\\\"&😀%41",
        "sk-4\\/x\\u002By \\u0022\\u00e9\\\"\\u0026\\ud83d\\uDE00%41",
        "sk-4&#x2F;x&#43;y &quot;&#233;&#34;&amp;&#x1F600;%41",
    };
    g_autoptr(Mask) mask = mask_of(SECRET, "/begins with an escape");
    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        g_autofree char *stars = g_strnfill(strlen(forms[i]), '*');
        g_autofree char *text = g_strconcat("sk-%", forms[i], "sk-4\\", NULL);
        g_autofree char *expected = g_strconcat("sk-%", stars, "sk-4\\", NULL);
        assert_masked(mask, text, expected);
    }
    assert_masked(mask, "=%2fbegins+with+an+escape&", "=************************&");
}

static void test_base64(void)
{
    static const char secret[] = "p~~~???ssword";
    g_autoptr(Mask) mask = mask_of(secret, "");
    for (int before = 0; before < 6; before++) {
        g_autofree char *plain = g_strdup_printf("%.*s%s!!", before, "user::", secret);
        g_autofree char *standard = g_base64_encode((uint8_t *)plain, strlen(plain));
        g_autofree char *escaped = g_uri_escape_string(standard, NULL, false);
        g_autofree char *safe = g_strdelimit(g_strdelimit(g_strdup(standard), "+", '-'), "/", '_');
        g_assert_cmpstr(safe, !=, standard);
        const char *const forms[] = {standard, escaped, safe};
        for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
            g_autofree char *masked = mask_text(mask, forms[i]);
            g_assert_nonnull(strstr(masked, "****************"));
        }
    }
}

static void test_overlaps(void)
{
    g_autoptr(Mask) mask = mask_of("abcdefgh", "fghijklm");
    mask_add(mask, "abcdefgh-longer");
    mask_add(mask, "short");
    assert_masked(mask, "abcdefghijklm abcdefgh-longer abcdefgh-long ababcdefgh short abcdefg",
                  "************* *************** ********-long ab******** short abcdefg");
}

static Screen *screen_of_token(void)
{
    auto_buffer Buffer list = {0};
    Injection injection = {.secrets = {TOKEN, sizeof TOKEN}};
    return screen_new(message_list_add(&injection_schema, &injection, &list));
}

static Screen *screen_after(HttpHead head)
{
    Screen *screen = screen_of_token();
    g_auto(HttpDraft) response = draft_of(head);
    g_assert_true(screen_response(screen, &response, NULL));
    return screen;
}

static bool feed(Screen *screen, Bytes input, size_t step, Buffer *all)
{
    while (input.size > 0) {
        auto_buffer Buffer output = {0};
        Bytes piece = BYTES(input.data, MIN(step, input.size));
        size_t offered = piece.size;
        if (!screen_body(screen, &piece, &output, NULL))
            return false;
        g_assert_cmpuint(buffer_size(&output), <, 2 * MIB);
        buffer_append(all, buffer_bytes(&output));
        input = bytes_after(input, offered - piece.size);
    }
    return true;
}

static bool finish(Screen *screen, Buffer *all)
{
    auto_buffer Buffer output = {0};
    bool whole = screen_end(screen, &output, NULL);
    buffer_append(all, buffer_bytes(&output));
    return whole;
}

/* The body does not end, so this also shows that nothing is held back. */
static void assert_passed(HttpHead head, Bytes input, size_t step, Bytes expected)
{
    g_autoptr(Screen) screen = screen_after(head);
    auto_buffer Buffer output = {0};
    g_assert_true(feed(screen, input, step, &output));
    assert_bytes(&output, expected);
}

static const HttpHead websocket = {.status = 101, .upgrade = "WebSocket"};
static const HttpHead grpc = {.status = 200, HEADERS({"content-type", "application/grpc+proto"})};
static const HttpHead gzipped = {.status = 200, .length = 9, HEADERS({"content-encoding", "GZIP"})};

static void test_messages(void)
{
    for (size_t step = 1; step < 40; step++) {
        assert_passed((HttpHead){.status = 200}, LITERAL("data: " TOKEN " tok\n\n"), step,
                      LITERAL("data: " STARS " tok\n\n"));
        assert_passed(grpc, LITERAL("\0\0\0\0\x09" TOKEN "\0\0\0\0\0\0\0\0\0\x03tok"), step,
                      LITERAL("\0\0\0\0\x09" STARS "\0\0\0\0\0\0\0\0\0\x03tok"));
        assert_passed(websocket, LITERAL("\x81\x09" TOKEN "\x89\x09" TOKEN "\x82\0\x81\x03tok"),
                      step, LITERAL("\x81\x09" STARS "\x89\x09" STARS "\x82\0\x81\x03tok"));
        assert_passed(websocket,
                      LITERAL("\x01\x03tok\x89\x01t\0\x03"
                              "en-\x80\x03"
                              "123"),
                      step, LITERAL("\x89\x01t\x81\x09" STARS));
    }
    assert_passed(websocket, LITERAL("\x02\x05x tok\x80\0"), 99, LITERAL("\x02\x02x \x80\x03tok"));

    static const Bytes long_headers[] = {{(const uint8_t *)"\x82\x7e\x01\0", 4},
                                         {(const uint8_t *)"\x82\x7f\0\0\0\0\0\x01\0\0", 10}};
    for (size_t i = 0; i < G_N_ELEMENTS(long_headers); i++)
        assert_passed(websocket, long_headers[i], 1, long_headers[i]);

    auto_buffer Buffer output = {0};
    g_autoptr(Screen) calls = screen_after(grpc), frames = screen_after(websocket);
    g_assert_false(feed(calls, LITERAL("\x01\0\0\0\x01x"), 99, &output));
    g_assert_false(feed(frames, LITERAL("\xc1\x01x"), 99, &output));
    g_assert_cmpuint(buffer_size(&output), ==, 0);
}

static void append_gzip(Buffer *output, Bytes plain)
{
    z_stream stream = {.next_in = plain.data, .avail_in = (unsigned)plain.size};
    deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
    stream.next_out = buffer_reserve(output, stream.avail_out = MIB);
    g_assert_cmpint(deflate(&stream, Z_FINISH), ==, Z_STREAM_END);
    buffer_commit(output, stream.total_out);
    deflateEnd(&stream);
}

static void test_compression(void)
{
    auto_buffer Buffer members = {0}, zeros = {0}, output = {0};
    append_gzip(&members, LITERAL("a tok"));
    append_gzip(&members, LITERAL("en-123 b"));
    for (size_t step = 1; step < 60; step++)
        assert_passed(gzipped, buffer_bytes(&members), step, LITERAL("a " STARS " b"));

    g_autofree void *plain = g_malloc0(8 * MIB);
    append_gzip(&zeros, BYTES(plain, 8 * MIB));
    g_autoptr(Screen) whole = screen_after(gzipped), cut = screen_after(gzipped);
    g_assert_true(feed(whole, buffer_bytes(&zeros), MIB, &output) && finish(whole, &output));
    g_assert_cmpuint(buffer_size(&output), ==, 8 * MIB);
    g_assert_true(feed(cut, BYTES(buffer_bytes(&zeros).data, 100), MIB, &output));
    g_assert_false(finish(cut, &output));

    const HttpHead opaque[] = {
        {.status = 200, .length = 9, HEADERS({"content-encoding", "br " TOKEN})},
        {.status = 200,
         .length = 9,
         HEADERS({"content-encoding", "gzip"}, {"content-encoding", "gzip"})},
        {.status = 206, .length = 9, HEADERS({"content-range", "bytes 0-8/20"})},
        {.status = 206, .length = 9, HEADERS({"content-type", "multipart/byteranges; boundary=x"})},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(opaque); i++) {
        g_autoptr(Screen) screen = screen_of_token();
        g_auto(HttpDraft) response = draft_of(opaque[i]);
        g_autoptr(GError) error = NULL;
        g_assert_false(screen_response(screen, &response, &error));
        g_assert_null(strstr(error->message, TOKEN));
    }
}

static void test_ranges(void)
{
    static const struct {
        const char *asked, *widened, *sent;
        size_t start, size;
        unsigned status; /* 0 if it is refused */
        const char *answered, *body;
    } cases[] = {
        {"bytes=498-503", "bytes=426-575", "bytes 426-575/1000", 426, 150, 206,
         "bytes 498-503/1000", "..****"},
        {"bytes=508-509", "bytes=436-581", "bytes 436-581/*", 436, 146, 206, "bytes 508-509/*",
         "*."},
        {"bytes=0-1", "bytes=0-73", "bytes 0-73/1000", 0, 74, 206, "bytes 0-1/1000", ".."},
        {"Bytes=997-", "bytes=925-", "bytes 925-999/1000", 925, 75, 206, "bytes 997-999/1000",
         "tok"},
        {"bytes=-2", "bytes=-74", "bytes 926-999/1000", 926, 74, 206, "bytes 998-999/1000", "ok"},
        {"bytes=1000-", "bytes=928-", "bytes 928-999/1000", 928, 72, 416, "bytes */1000", ""},
        {"bytes=499-", "bytes=427-", "bytes 427-572/1000", 427, 146, 206, "bytes 499-500/1000",
         ".*"},
        {"bytes=502-503", "bytes=430-575", "bytes 502-575/1000"},
        {"bytes=0-1,5-6", NULL, "bytes 0-1/1000"},
        {"0-9", "0-9", "0-9/50", 0, 2, 206, "0-9/50", ".."},
    };
    g_autofree char *file = g_strnfill(1000, '.');
    memcpy(file + 500, TOKEN, sizeof TOKEN - 1);
    g_strlcpy(file + 997, "tok", sizeof "tok");

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Screen) screen = screen_of_token();
        g_auto(HttpDraft) request = draft_of((HttpHead){"GET", HEADERS({"range", cases[i].asked})});
        screen_request(screen, &request);
        g_assert_cmpstr(http_header(&request.head, "range"), ==, cases[i].widened);

        g_auto(HttpDraft) response =
            draft_of((HttpHead){.status = 206,
                                .length = (int64_t)cases[i].size,
                                HEADERS({"content-range", cases[i].sent})});
        g_assert_cmpint(screen_response(screen, &response, NULL), ==, cases[i].status != 0);
        if (!cases[i].status)
            continue;
        auto_buffer Buffer output = {0};
        g_assert_true(feed(screen, BYTES(file + cases[i].start, cases[i].size), 7, &output));
        g_assert_true(finish(screen, &output));
        assert_bytes(&output, bytes_of_text(cases[i].body));
        g_assert_cmpuint(response.head.status, ==, cases[i].status);
        g_assert_cmpint(response.head.length, ==, strlen(cases[i].body));
        g_assert_cmpstr(http_header(&response.head, "content-range"), ==, cases[i].answered);
    }
}

static void test_head_injection(void)
{
    auto_buffer Buffer list = {0};
    message_list_add(&injection_schema, &(Injection){INJECT_HEADER, "X-Key", "real"}, &list);
    message_list_add(&injection_schema, &(Injection){INJECT_QUERY, "key", "a&b c"}, &list);
    g_auto(HttpDraft) request =
        draft_of((HttpHead){"GET", "/a%2Fb?key=1&x=%20&k%65y&keys=2",
                            HEADERS({"x-key", "1"}, {"a", "b"}, {"x-key", "2"})});
    inject_head(buffer_bytes(&list), &request);
    g_assert_cmpstr(request.head.target, ==, "/a%2Fb?x=%20&keys=2&key=a%26b%20c");
    g_assert_cmpuint(request.head.header_count, ==, 2);
    g_assert_cmpstr(http_header(&request.head, "x-key"), ==, "real");
}

#define FORM "application/x-www-form-urlencoded"
#define PARTS "multipart/form-data; boundary=b"
#define PART(name, content) \
    "--b\r\nContent-Disposition: form-data; name=\"" name "\"\r\n\r\n" content "\r\n"

static const struct {
    const char *type, *body, *expected; /* NULL if it is refused */
} logins[] = {
    {FORM, "user=<pw>&pass=%3Cpw%3e&pass=x<pw>&", "user=<pw>&pass=a%22%26b&pass=x<pw>&"},
    {FORM, "{\"pass\":\"<pw>\"}", "{\"pass\":\"<pw>\"}"},
    {"Application/JSON; charset=utf-8",
     "{\"n\":1.10,\"user\":\"<pw>\",\"in\":{\"pass\" : \"\\u003cpw>\"}}",
     "{\"n\":1.10,\"user\":\"<pw>\",\"in\":{\"pass\" : \"a\\u0022&b\"}}"},
    {"application/json",
     "[\"pass\",\"<pw>\",{\"pass\":[\"<pw>\"],\"a\":\"\\\"pass\\\":\\\"<pw>\"}]",
     "[\"pass\",\"<pw>\",{\"pass\":[\"<pw>\"],\"a\":\"\\\"pass\\\":\\\"<pw>\"}]"},
    {PARTS, PART("user", "<pw>") PART("pass", "<pw>") PART("pass", "x\r\n<pw>") "--b--\r\n",
     PART("user", "<pw>") PART("pass", "a\"&b") PART("pass", "x\r\n<pw>") "--b--\r\n"},
    {PARTS, PART("pass", "<pw>"), NULL},
    {"text/xml", "<pass><pw></pass>", NULL},
    {"text/xml", "<other/>", "<other/>"},
};

static bool log_in(const char *type, Bytes text, Buffer *body)
{
    auto_buffer Buffer list = {0};
    message_list_add(&injection_schema, &(Injection){INJECT_FIELD, "pass", "a\"&b", "<pw>"}, &list);
    buffer_append(body, text);
    return inject_body(buffer_bytes(&list), &(HttpHead){HEADERS({"content-type", type})}, body,
                       NULL);
}

static void test_field_injection(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(logins); i++) {
        auto_buffer Buffer body = {0};
        g_assert_cmpint(log_in(logins[i].type, bytes_of_text(logins[i].body), &body), ==,
                        logins[i].expected != NULL);
        if (logins[i].expected)
            assert_bytes(&body, bytes_of_text(logins[i].expected));
    }
}

/* Damaged input is survived, and what comes of it is bounded. */
static void test_mutations(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t round = 0; round < 4000; round++) {
        size_t login = round % G_N_ELEMENTS(logins);
        g_autoptr(GString) text = mutate(random, bytes_of_text(logins[login].body));
        auto_buffer Buffer body = {0}, output = {0};
        log_in(logins[login].type, BYTES(text->str, text->len), &body);
        g_assert_cmpuint(buffer_size(&body), <=, text->len + 8);

        g_autoptr(GString) frames =
            mutate(random, LITERAL("\x01\x0etok%65&#x6e;\\u\x89\x09" TOKEN "\x80\x09" TOKEN));
        g_autoptr(Screen) screen = screen_after(round % 2 ? websocket : (HttpHead){.status = 200});
        if (feed(screen, BYTES(frames->str, frames->len), 1 + round % 7, &output))
            finish(screen, &output);
        Bytes passed = buffer_bytes(&output);
        g_assert_cmpuint(passed.size, <=, 3 * frames->len);
        /* Among frames, its first byte may have become a length. */
        g_assert_true(round % 2 || !memmem(passed.data, passed.size, TOKEN, strlen(TOKEN)));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/mask/escapes", test_escapes);
    g_test_add_func("/mask/base64", test_base64);
    g_test_add_func("/mask/overlaps", test_overlaps);
    g_test_add_func("/screen/messages", test_messages);
    g_test_add_func("/screen/compression", test_compression);
    g_test_add_func("/screen/ranges", test_ranges);
    g_test_add_func("/inject/head", test_head_injection);
    g_test_add_func("/inject/fields", test_field_injection);
    g_test_add_func("/secrecy/mutations", test_mutations);
    return g_test_run();
}
