#define ZLIB_CONST
#include <zlib.h>

#include "scripted_guest.h"

#define RAW                                        \
    ACCESS,                                        \
    {                                              \
        "content-type", "application/octet-stream" \
    }
#define FORM                                              \
    ACCESS,                                               \
    {                                                     \
        "content-type", "multipart/form-data; boundary=b" \
    }
#define GZIP                       \
    {                              \
        "content-encoding", "gzip" \
    }
#define PART(name) "--b\r\nContent-Disposition: form-data; name=\"" name "\"; filename="
#define FORM_END "--b--\r\n"
#define GARBLED "makes no sense"

static const uint8_t zeros[8 * MIB];

static void add_gzip(Buffer *buffer, Bytes plain)
{
    z_stream gzip = {.next_in = plain.data, .avail_in = (uInt)plain.size};
    g_assert_cmpint(deflateInit2(&gzip, 1, Z_DEFLATED, MAX_WBITS + 16, 8, 0), ==, Z_OK);
    gzip.avail_out = (uInt)deflateBound(&gzip, plain.size);
    gzip.next_out = buffer_reserve(buffer, gzip.avail_out);
    g_assert_cmpint(deflate(&gzip, Z_FINISH), ==, Z_STREAM_END);
    buffer_commit(buffer, gzip.total_out);
    deflateEnd(&gzip);
}

static GuestCall *download(const char *target, const HttpHeader *headers, GuestReadStart start)
{
    trial_request("GET", target, headers, NO_BYTES);
    GuestCall *call = guest_expect(0, GUEST_FILE_READ, NULL);
    guest_say(call, TAG_READY, encoded(&guest_read_start_schema, &start));
    return call;
}

static void download_zeros(const char *target, const HttpHeader *headers, size_t size)
{
    GuestCall *call = download(target, headers, (GuestReadStart){true, size, 0, size});
    guest_say(call, TAG_DATA, BYTES(zeros, size));
    guest_close(call, STATUS_OK, NO_BYTES);
    EXPECT(200, "");
}

static void test_ranges(void)
{
    static const struct {
        const char *range;
        uint64_t offset, length;
        unsigned status;
        const char *answer;
    } cases[] = {
        {"bytes=2-4", 2, 3, 206, "bytes 2-4/10"},
        {"bytes=8-99", 8, 2, 206, "bytes 8-9/10"},
        {"bytes=9-", 9, 1, 206, "bytes 9-9/10"},
        {"bytes=-3", 7, 3, 206, "bytes 7-9/10"},
        {"bytes=-99", 0, 10, 206, "bytes 0-9/10"},
        {"bytes=10-", 10, 0, 416, "bytes */10"},
        {"bytes=-0", 10, 0, 416, "bytes */10"},
        {"bytes=4-2", 0, 10, 200},
        {"bytes=0-1,3-4", 0, 10, 200},
        {"bytes=-", 0, 10, 200},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        GuestCall *call = download("/files?path=a", HEADERS(ACCESS, {"range", cases[i].range}),
                                   (GuestReadStart){true, 10, cases[i].offset, cases[i].length});
        if (cases[i].length > 0)
            guest_say(call, TAG_DATA, BYTES(zeros, cases[i].length));
        EXPECT(cases[i].status, "");
        g_assert_cmpstr(trial_header("content-range"), ==, cases[i].answer);
    }
}

static void test_wrong_amounts(void)
{
    GuestReadStart ten = {true, 10, 0, 10};
    download("/files", HEADERS(ACCESS), (GuestReadStart){true, 10, 0, 9});
    EXPECT(500, GARBLED);
    guest_say(download("/files", HEADERS(ACCESS), ten), TAG_DATA, BYTES(zeros, 11));
    EXPECT(500, GARBLED);
    GuestCall *call = download("/files", HEADERS(ACCESS), ten);
    guest_say(call, TAG_DATA, BYTES(zeros, 9));
    guest_close(call, STATUS_OK, NO_BYTES);
    g_assert_true(trial.broken);

    call = download("/files", HEADERS(ACCESS, {"range", "bytes=1-"}), (GuestReadStart){0});
    guest_say(call, TAG_DATA, bytes_of_text("of no size"));
    guest_close(call, STATUS_OK, NO_BYTES);
    EXPECT(200, "of no size");
}

static void test_never_a_page(void)
{
    download_zeros("/files?path=/x/a%22%0d%0a.html", HEADERS(ACCESS), 1);
    g_assert_cmpstr(trial_header("content-type"), ==, "application/octet-stream");
    g_assert_cmpstr(trial_header("content-disposition"), ==,
                    "attachment; filename*=UTF-8''a%22%0D%0A.html");
    g_assert_cmpstr(trial_header("content-security-policy"), ==, "sandbox");
    g_assert_cmpstr(trial_header("x-content-type-options"), ==, "nosniff");
}

static void test_download_gzip(void)
{
    auto_buffer Buffer wanted = {0};
    add_gzip(&wanted, BYTES(zeros, 1000));
    download_zeros("/files?path=a", HEADERS(ACCESS, {"accept-encoding", "gzip"}), 1000);
    g_assert_cmpstr(trial_header("content-encoding"), ==, "gzip");
    g_assert_cmpmem(trial.body->str, trial.body->len, wanted.memory, buffer_size(&wanted));

    download_zeros("/files?path=a", HEADERS(ACCESS, {"accept-encoding", "gzip, deflate"}), 1000);
    g_assert_null(trial_header("content-encoding"));
    download_zeros("/files?path=a.gz", HEADERS(ACCESS, {"accept-encoding", "gzip"}), 1000);
    g_assert_null(trial_header("content-encoding"));
    download_zeros("/files?path=a", HEADERS(ACCESS, {"accept-encoding", "gzip"}), 2 * MIB);
    g_assert_null(trial_header("content-encoding"));
}

static void finish_write(unsigned index)
{
    GuestWrite write;
    GuestCall *call = guest_expect(index, GUEST_FILE_WRITE, &write);
    guest_close(call, STATUS_OK, encoded(&guest_entry_schema, &(GuestEntry){write.path}));
}

static void test_small_files(void)
{
    const char *form = PART("file") "\"/a\"\r\n\r\n1\r\n" PART("other") "\"/c\"\r\n\r\n\r\n" //
        PART("file") "\"/./a\"\r\n\r\n2\r\n" PART("file") "\"/b\"\r\n\r\n\r\n" FORM_END;
    trial_request("POST", "/files", HEADERS(FORM, {"x-metadata-k", "1"}, {"x-metadata-k", "2"}),
                  bytes_of_text(form));
    g_assert_cmpuint(trial.calls->len, ==, 2);
    finish_write(1);
    g_assert_cmpuint(trial.calls->len, ==, 2);
    finish_write(0);

    GuestWrite write;
    guest_expect(2, GUEST_FILE_WRITE, &write);
    g_assert_true(write.complete);
    g_assert_cmpmem(write.data.data, write.data.size, "2", 1);
    g_assert_cmpmem(write.metadata.data, write.metadata.size,
                    "k\0"
                    "1",
                    4);
    finish_write(2);
    EXPECT(200, "[{\"name\":\"a\",\"path\":\"/a\",\"type\":\"file\"},"
                "{\"name\":\"a\",\"path\":\"/./a\",\"type\":\"file\"},"
                "{\"name\":\"b\",\"path\":\"/b\",\"type\":\"file\"}]");
}

static void test_many_files(void)
{
    g_autoptr(GString) form = g_string_new(NULL);
    for (unsigned i = 0; i < 100; i++)
        g_string_append_printf(form, PART("file") "\"/%u\"\r\n\r\n\r\n", i);
    trial_request("POST", "/files", HEADERS(FORM),
                  bytes_of_text(g_string_append(form, FORM_END)->str));
    for (unsigned i = 0; i < 100; i++) {
        g_assert_cmpuint(trial.calls->len, ==, MIN(i + 16, 100));
        finish_write(i);
    }
    EXPECT(200, "\"/99\"");
}

static void test_gzip_at_the_pace_of_the_guest(void)
{
    auto_buffer Buffer body = {0};
    add_gzip(&body, BYTES(zeros, sizeof zeros));
    add_gzip(&body, BYTES(zeros, 1));
    trial_request("POST", "/files?path=/a", HEADERS(RAW, GZIP), buffer_bytes(&body));

    GuestWrite write;
    GuestCall *call = guest_expect(0, GUEST_FILE_WRITE, &write);
    g_assert_cmpuint(write.data.size, <, MIB);
    call->writable = false;
    guest_say(call, TAG_READY, NO_BYTES);
    g_assert_cmpuint(buffer_size(&call->received), ==, 0);
    call->writable = true;
    call->handler->writable(call->data);
    settle();
    g_assert_true(call->ended);
    g_assert_cmpuint(write.data.size + buffer_size(&call->received), ==, sizeof zeros + 1);
    finish_write(0);
    EXPECT(200, "\"/a\"");
}

static void test_cut_uploads(void)
{
    auto_buffer Buffer body = {0};
    add_gzip(&body, BYTES(zeros, MIB));
    trial_request("POST", "/files?path=/a", HEADERS(RAW, GZIP),
                  BYTES(body.memory, buffer_size(&body) - 1));
    GuestCall *call = guest_expect(0, GUEST_FILE_WRITE, NULL);
    guest_say(call, TAG_READY, NO_BYTES);
    EXPECT(400, "cut short");
    g_assert_true(call->cancelled && !call->ended);

    trial_begin("POST", "/files?path=/a", HEADERS(RAW));
    http_send_body(trial.exchange, BYTES(zeros, sizeof zeros));
    settle();
    g_assert_cmpuint(trial.client_end->written->len, >, sizeof zeros - MIB);
    call = guest_expect(0, GUEST_FILE_WRITE, NULL);
    guest_say(call, TAG_READY, NO_BYTES);
    fake_feed_end(trial.server_end);
    g_assert_true(call->cancelled && !call->ended);

    trial_request("POST", "/files?path=/a", HEADERS(RAW), BYTES(zeros, MIB));
    finish_write(0);
    EXPECT(500, GARBLED);
}

static void test_bad_uploads(void)
{
    g_autofree char *long_value = g_strnfill(4096, 'v');
    trial_request("POST", "/files?path=a", HEADERS(RAW, {"x-metadata-k", long_value}), NO_BYTES);
    EXPECT(400, "4096");
    trial_request("POST", "/files?path=a", HEADERS(RAW, {"x-metadata-k", "\xc3\xa9"}), NO_BYTES);
    EXPECT(400, "printable");
    trial_request("POST", "/files", HEADERS(RAW), NO_BYTES);
    EXPECT(400, "needs a path");
    trial_request("POST", "/files?path=a", HEADERS(ACCESS), NO_BYTES);
    EXPECT(400, "Content-Type");
    trial_request("POST", "/files?path=a", HEADERS(RAW, GZIP), bytes_of_text("plain"));
    EXPECT(400, "not valid gzip");

    auto_buffer Buffer body = {0};
    add_gzip(&body, bytes_of_text(PART("other") "\"a\"\r\n\r\n"));
    add_gzip(&body, BYTES(zeros, sizeof zeros));
    trial_request("POST", "/files", HEADERS(FORM, GZIP), buffer_bytes(&body));
    EXPECT(413, "outside");
}

/* Of "a:read::token-of-running", and of the same with ":4102444800". */
#define SIGNED "signature=v1_VRkjYgIDD5K0Is2VTX1zhpsY8fQEbxYMq30hhOdFJ%2Bo"
#define SIGNED_UNTIL \
    "signature=v1_NgkghJ%2B0JMo2Y8YqxATiMFhzaXLylhYiIBGz8ZOLbV4&signature_expiration="

static void request_signed(const char *method, const char *target, bool named)
{
    trial_request(method, target, HEADERS({named ? "sandbox" : "other", SANDBOX}), NO_BYTES);
    while (!trial.ended && trial.calls->len == 0)
        settle();
}

static void test_signatures(void)
{
    static const struct {
        const char *method, *target, *refusal;
    } cases[] = {
        {"GET", "/files?path=a&" SIGNED},
        {"GET", "/files?path=a&" SIGNED_UNTIL "4102444800"},
        {"GET", "/files?path=a&" SIGNED_UNTIL "4102444801", "invalid signature"},
        {"GET", "/files?path=a&" SIGNED_UNTIL "1", "already expired"},
        {"GET", "/files?path=b&" SIGNED, "invalid signature"},
        {"GET", "/files?path=a&username=root&" SIGNED, "invalid signature"},
        {"POST", "/files?path=a&" SIGNED, "invalid signature"},
        {"GET", "/files?path=a&signature=v1_", "invalid signature"},
        {"GET", "/files?path=a", "is required"},
    };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        request_signed(cases[i / 2].method, cases[i / 2].target, i % 2);
        if (cases[i / 2].refusal)
            EXPECT(401, cases[i / 2].refusal);
        else
            guest_expect(0, GUEST_FILE_READ, NULL);
    }

    for (int i = 0; i < 5000 && trial.status != 429; i++)
        request_signed("GET", "/files?path=b&" SIGNED, false);
    EXPECT(429, "too many");
    g_assert_nonnull(trial_header("retry-after"));
    request_signed("GET", "/files?path=a&" SIGNED, true);
    guest_expect(0, GUEST_FILE_READ, NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    control.queries = workers_new(1);
    g_test_add_func("/files/ranges", test_ranges);
    g_test_add_func("/files/wrong-amounts", test_wrong_amounts);
    g_test_add_func("/files/never-a-page", test_never_a_page);
    g_test_add_func("/files/download-gzip", test_download_gzip);
    g_test_add_func("/files/small-files", test_small_files);
    g_test_add_func("/files/many-files", test_many_files);
    g_test_add_func("/files/gzip-at-the-pace-of-the-guest", test_gzip_at_the_pace_of_the_guest);
    g_test_add_func("/files/cut-uploads", test_cut_uploads);
    g_test_add_func("/files/bad-uploads", test_bad_uploads);
    g_test_add_func("/files/signatures", test_signatures);
    int status = g_test_run();
    trial_finish();
    return status;
}
