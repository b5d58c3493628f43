/* Multipart bodies and query strings. */
#include "base/error.h"
#include "http/multipart.h"
#include "http/query.h"
#include "turns.h"

#define PART(parameters) "--B\r\nContent-Disposition: form-data; " parameters "\r\n\r\n"
#define NAMED(filename) PART("name=\"f\"; filename=\"" filename "\"") "\r\n--B--"

static bool on_begin(const char *name, const char *filename, void *data, GError **error)
{
    g_string_append_printf(data, "<%s|%s>", name, filename ? filename : "none");
    return true;
}

static bool on_content(Bytes bytes, void *data, GError **error)
{
    g_string_append_len(data, (const char *)bytes.data, (gssize)bytes.size);
    return true;
}

static bool on_end(void *data, GError **error)
{
    g_string_append(data, "</>");
    return true;
}

static char *read_in_pieces(Bytes body, size_t piece)
{
    static const MultipartHandler handler = {on_begin, on_content, on_end};
    GString *events = g_string_new(NULL);
    g_autoptr(Multipart) reader =
        multipart_new("Multipart/Form-Data; charset=x; boundary=\"B\"", &handler, events, NULL);
    bool good = true;
    for (size_t at = 0; good && at < body.size; at += piece)
        good = multipart_push(reader, BYTES(body.data + at, MIN(piece, body.size - at)), NULL);
    if (!good || !multipart_finish(reader, NULL))
        g_string_append(events, "!");
    return g_string_free(events, false);
}

static const struct {
    const char *body, *events;
} bodies[] = {
    {"preamble\r\n" PART("name=a") "1\r\n-\r\n--\r\r\n" PART("name=b") "\r\n--B--\r\nepilogue",
     "<a|none>1\r\n-\r\n--\r</><b|none></>"},
    {"--B--\r\n", ""},
    {NAMED("/a/%22q%22%0D%0A;%2F+#\xf0\x9f\x99\x82\xff"),
     "<f|/a/\"q\"\r\n;%2F+#\xf0\x9f\x99\x82\xff></>"},
    {NAMED("node\\a\\"), "<f|node\\a\\></>"},
    {NAMED("httpx\\\\a\\\\"), "<f|httpx\\a\\></>"},
    {NAMED("go\\\"a"), "<f|go\"a></>"},
    {PART("filename=\"x; name=y\"; name=z") "\r\n--B--", "<z|x; name=y></>"},
    {PART("name=a") "cut", "<a|none>cut!"},
    {PART("name=a") "\r\n--Bx\r\n\r\n", "<a|none></>!"},
    {"--B\r\n\r\nnameless\r\n--B--", "!"},
};

static void test_bodies(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(bodies); i++) {
        for (size_t piece = 1; piece <= strlen(bodies[i].body); piece++) {
            g_autofree char *events = read_in_pieces(bytes_of_text(bodies[i].body), piece);
            g_assert_cmpstr(events, ==, bodies[i].events);
        }
    }
}

static void test_limits(void)
{
    g_assert_null(multipart_new("multipart/form-data", NULL, NULL, NULL));
    g_assert_null(multipart_new("text/plain; boundary=B", NULL, NULL, NULL));

    g_autoptr(Multipart) reader =
        multipart_new("multipart/form-data; boundary=B", NULL, NULL, NULL);
    g_autofree char *filler = g_strnfill(16 * KIB, 'a');
    g_autoptr(GError) error = NULL;
    g_assert_true(multipart_push(reader, bytes_of_text("--B\r\nA: "), &error));
    g_assert_false(multipart_push(reader, bytes_of_text(filler), &error));
    g_assert_error(error, SPACE_ERROR, STATUS_TOO_LARGE);
}

static void test_mutations(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < 10000; i++) {
        g_autoptr(GString) text =
            mutate(random, bytes_of_text(bodies[i % G_N_ELEMENTS(bodies)].body));
        g_autofree char *whole = read_in_pieces(BYTES(text->str, text->len), text->len);
        g_autofree char *cut = read_in_pieces(BYTES(text->str, text->len), 1 + i % 7);
        g_assert_cmpstr(whole, ==, cut);
    }
}

static void test_query(void)
{
    g_autoptr(Query) query = query_parse("/a%2Fb?x=1+%2B%ff=&&flag&x=2", NULL);
    g_assert_cmpstr(query->path, ==, "/a%2Fb");
    g_assert_cmpstr(query_get(query, "x"), ==, "1 +\xff=");
    g_assert_cmpstr(query_get(query, "flag"), ==, "");
    g_assert_null(query_get(query, "y"));
    g_assert_null(query_parse("/?a=%00", NULL));
    g_assert_null(query_parse("/?a=%f", NULL));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/multipart/bodies", test_bodies);
    g_test_add_func("/multipart/limits", test_limits);
    g_test_add_func("/multipart/mutations", test_mutations);
    g_test_add_func("/query/parse", test_query);
    return g_test_run();
}
