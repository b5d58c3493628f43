#include <signal.h>
#include <sys/stat.h>

#include "control/json.h"
#include "scripted_guest.h"

#define PROCESS "/process.Process/"
#define FILESYSTEM "/filesystem.Filesystem/"
#define UNARY                                             \
    ACCESS,                                               \
    {                                                     \
        "content-type", "application/json; charset=utf-8" \
    }
#define STREAM                                     \
    ACCESS,                                        \
    {                                              \
        "content-type", "application/connect+json" \
    }
#define COMMAND "{\"process\":{\"cmd\":\"sh\"}}"
#define GARBLED "makes no sense"

static void unary(const char *target, const char *message)
{
    trial_request("POST", target, HEADERS(UNARY), bytes_of_text(message));
}

static void send_enveloped(const char *message)
{
    uint32_t size = GUINT32_TO_BE((uint32_t)strlen(message));
    http_send_body(trial.exchange, BYTES("", 1));
    http_send_body(trial.exchange, BYTES(&size, sizeof size));
    http_send_body(trial.exchange, bytes_of_text(message));
}

static void stream(const char *target, const HttpHeader *headers, const char *message)
{
    trial_begin("POST", target, headers);
    send_enveloped(message);
    http_send_end(trial.exchange);
    settle();
}

static GuestCall *start_process(const HttpHeader *headers)
{
    stream(PROCESS "Start", headers, COMMAND);
    GuestCall *call = guest_expect(0, GUEST_PROCESS_START, NULL);
    guest_say(call, TAG_READY, encoded(&guest_feed_schema, &(GuestFeed){7}));
    return call;
}

static void test_admission(void)
{
    trial_request("POST", PROCESS "List", HEADERS({"sandbox", SANDBOX}), NO_BYTES);
    EXPECT(401, "\"code\":\"unauthenticated\"");
    trial_request("GET", "/health", HEADERS({"sandbox", "gone"}, {"x-access-token", TOKEN}),
                  NO_BYTES);
    EXPECT(401, "X-Access-Token");
    trial_request("GET", "/health",
                  HEADERS({"sandbox", "gone"}, {"x-access-token", "token-of-gone"}), NO_BYTES);
    EXPECT(502, "The sandbox was not found");
    g_assert_cmpstr(trial_header("access-control-allow-origin"), ==, "*");
    trial_request("GET", "/envs", HEADERS(ACCESS), NO_BYTES);
    EXPECT(404, "no such path");
    trial_request("PUT", "/files", HEADERS(ACCESS), NO_BYTES);
    g_assert_cmpstr(trial_header("allow"), ==, "GET, HEAD, POST");
    trial_request("OPTIONS", PROCESS "Start",
                  HEADERS({"access-control-request-headers", "authorization"}), NO_BYTES);
    EXPECT(204, "");
    g_assert_cmpstr(trial_header("access-control-allow-headers"), ==, "authorization");
    trial_request("POST", PROCESS "List", HEADERS(ACCESS, {"content-type", "application/proto"}),
                  NO_BYTES);
    EXPECT(415, "JSON");
    trial_request("POST", PROCESS "List", HEADERS(UNARY, {"content-encoding", "gzip"}), NO_BYTES);
    EXPECT(501, "compressed");

    for (int ready = 0; ready <= 1; ready++) {
        trial_request("GET", "/health", HEADERS(ACCESS), NO_BYTES);
        guest_close(guest_expect(0, GUEST_STATUS, NULL), STATUS_OK,
                    encoded(&guest_status_schema, &(GuestStatus){ready}));
        EXPECT(ready ? 204 : 502, "");
    }
}

static void test_bad_requests(void)
{
    static const struct {
        const char *target, *message, *error;
    } cases[] = {
        {FILESYSTEM "Stat", "{", "not valid JSON"},
        {FILESYSTEM "Stat", "{\"path\":1}", "path must be a string"},
        {FILESYSTEM "Remove", "{}", "path is required"},
        {FILESYSTEM "ListDir", "{\"depth\":-1}", "whole number"},
        {FILESYSTEM "ListDir", "{\"depth\":1.5}", "whole number"},
        {FILESYSTEM "ListDir", "{\"depth\":\"4294967296\"}", "whole number"},
        {FILESYSTEM "RemoveWatcher", "{\"watcher_id\":\"x\"}", "not_found"},
        {PROCESS "CloseStdin", "{}", "pid or a tag"},
        {PROCESS "SendSignal", "{\"process\":{\"pid\":1}}", "unimplemented"},
        {PROCESS "SendInput", "{\"process\":{\"pid\":1}}", "either stdin or pty"},
        {PROCESS "SendInput", "{\"process\":{\"pid\":1},\"input\":{\"pty\":\"*\"}}", "base64"},
        {PROCESS "SendInput", "{\"process\":{\"pid\":1},\"input\":{\"pty\":\"A\"}}", "base64"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        unary(cases[i].target, cases[i].message);
        g_assert_true(body_holds(cases[i].error));
        g_assert_cmpuint(trial.calls->len, ==, 0);
    }

    g_autofree char *spaces = g_strnfill(2 * MIB, ' ');
    unary(FILESYSTEM "Stat", spaces);
    EXPECT(400, "at most");
    trial_request("POST", PROCESS "Start", HEADERS(STREAM), BYTES("\0\0\0\0\3{}", 7));
    EXPECT(200, "exactly one");
    trial_request("POST", PROCESS "StreamInput", HEADERS(STREAM), BYTES("\0\0\0\0\3{}", 7));
    EXPECT(200, "ends within");
    trial_request("POST", PROCESS "StreamInput", HEADERS(STREAM), BYTES("\0\xff\xff\xff\xff", 5));
    EXPECT(200, "at most");
    stream(PROCESS "StreamInput", HEADERS(STREAM), "{\"data\":{\"input\":{\"stdin\":\"\"}}}");
    EXPECT(200, "one start");
}

static void test_spellings(void)
{
    GuestSignal signal;
    unary(PROCESS "SendSignal", "{\"process\":{\"pid\":\"12\"},\"signal\":15,\"new\":1}");
    guest_expect(0, GUEST_PROCESS_SIGNAL, &signal);
    g_assert_true(signal.process.pid == 12 && signal.signal == SIGTERM);

    GuestInput input;
    unary(PROCESS "SendInput", "{\"process\":{\"tag\":\"t\"},\"input\":{\"pty\":\"-_8\"}}");
    guest_expect(0, GUEST_PROCESS_INPUT, &input);
    g_assert_cmpmem(input.data.data, input.data.size, "\xfb\xff", 2);
    g_assert_true(input.terminal);

    GuestWatch watch;
    unary(FILESYSTEM "CreateWatcher", "{\"include_entry\":true,\"allowNetworkMounts\":true}");
    guest_expect(0, GUEST_WATCH_CREATE, &watch);
    g_assert_true(watch.with_entries && watch.network_mounts && !watch.recursive);

    GuestStart start;
    stream(PROCESS "Start",
           HEADERS(STREAM, {"authorization", "Basic cm9vdDo="}, {"connect-timeout-ms", "60000"}),
           COMMAND);
    guest_expect(0, GUEST_PROCESS_START, &start);
    g_assert_cmpstr(start.user, ==, "root");
    g_assert_true(start.input && start.columns == 0 && start.deadline_ms == 60000);
}

static void test_process_ends(void)
{
    static const char whole[] = "\0\0\0\0\x1d{\"event\":{\"start\":{\"pid\":7}}}"
                                "\0\0\0\0\x24{\"event\":{\"data\":{\"stderr\":\"/w==\"}}}"
                                "\0\0\0\0\x47{\"event\":{\"end\":{\"exitCode\":0,\"exited\":true,"
                                "\"status\":\"exit status 0\"}}}\2\0\0\0\2{}";
    GuestCall *call = start_process(HEADERS(STREAM));
    guest_say(call, TAG_STDERR, bytes_of_text("\xff"));
    guest_close(call, STATUS_OK, NO_BYTES);
    g_assert_cmpmem(trial.body->str, trial.body->len, whole, sizeof whole - 1);

    static const struct {
        GuestExit exit;
        const char *text;
    } cases[] = {
        {{.code = 7}, "\"error\":\"exit status 7\""},
        {{.signal = SIGKILL}, "\"exitCode\":-1,\"exited\":false,\"status\":\"signal: killed\""},
        {{.signal = SIGKILL, .deadline = true}, "deadline_exceeded"},
        {{.code = 256}, GARBLED},
        {{.signal = 1000}, GARBLED},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        call = start_process(HEADERS(STREAM));
        guest_close(call, STATUS_OK, encoded(&guest_exit_schema, &cases[i].exit));
        EXPECT(200, cases[i].text);
    }
}

static void test_timers(void)
{
    GuestCall *call = start_process(
        HEADERS(STREAM, {"keepalive-ping-interval", "1"}, {"connect-timeout-ms", "1500"}));
    RUN_UNTIL(call->cancelled);
    settle();
    EXPECT(200, "{\"event\":{\"keepalive\":{}}}");
    EXPECT(200, "deadline_exceeded");
}

static void test_sandbox_dies(void)
{
    guest_close(start_process(HEADERS(STREAM)), STATUS_DISCONNECTED, NO_BYTES);
    g_assert_true(trial.broken);
    stream(PROCESS "Start", HEADERS(STREAM), COMMAND);
    guest_close(guest_expect(0, GUEST_PROCESS_START, NULL), STATUS_NO_SANDBOX, NO_BYTES);
    EXPECT(502, "The sandbox was not found");
}

static void test_garbled_guest(void)
{
    guest_say(start_process(HEADERS(STREAM)), TAG_READY, NO_BYTES);
    EXPECT(200, GARBLED);
    stream(PROCESS "Start", HEADERS(STREAM), COMMAND);
    guest_say(guest_expect(0, GUEST_PROCESS_START, NULL), TAG_STDOUT, NO_BYTES);
    EXPECT(200, GARBLED);
    stream(PROCESS "Start", HEADERS(STREAM), COMMAND);
    guest_close(guest_expect(0, GUEST_PROCESS_START, NULL), STATUS_OK, NO_BYTES);
    EXPECT(200, GARBLED);
    unary(FILESYSTEM "Stat", "{}");
    guest_say(guest_expect(0, GUEST_FILE_STAT, NULL), TAG_READY, NO_BYTES);
    EXPECT(500, GARBLED);
    unary(FILESYSTEM "Stat", "{}");
    guest_close(guest_expect(0, GUEST_FILE_STAT, NULL), STATUS_OK,
                encoded(&guest_entry_schema, &(GuestEntry){"/a", .metadata = {"key", 4}}));
    EXPECT(500, GARBLED);
    unary(FILESYSTEM "GetWatcherEvents", "{\"watcherId\":\"1\"}");
    guest_say(guest_expect(0, GUEST_WATCH_POLL, NULL), TAG_ITEM,
              encoded(&guest_event_schema, &(GuestEvent){99}));
    EXPECT(500, GARBLED);
}

static void test_entries(void)
{
    static const struct {
        GuestEntry entry;
        const char *text;
    } cases[] = {
        {{"/\xff", S_IFREG}, "\"name\":\"\xef\xbf\xbd\""},
        {{"/tmp", S_IFDIR | 01777}, "\"mode\":511,\"permissions\":\"dtrwxrwxrwx\""},
        {{"/null", S_IFCHR | 0660}, "\"permissions\":\"Dcrw-rw----\""},
        {{"/a", S_IFREG, UINT64_MAX}, "\"size\":\"9223372036854775807\""},
        {{"/a", S_IFLNK | 0777, .target_mode = S_IFDIR}, "FILE_TYPE_DIRECTORY"},
        {{"/a", S_IFLNK | 0777, .link_target = "/b"},
         "\"isSymlink\":true,\"symlinkTarget\":\"/b\""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        unary(FILESYSTEM "Stat", "{}");
        guest_close(guest_expect(0, GUEST_FILE_STAT, NULL), STATUS_OK,
                    encoded(&guest_entry_schema, &cases[i].entry));
        EXPECT(200, cases[i].text);
    }
}

static void test_long_list(void)
{
    for (Status end = STATUS_OK; end <= STATUS_INTERNAL; end++) {
        unary(FILESYSTEM "ListDir", "{}");
        GuestCall *call = guest_expect(0, GUEST_FILE_LIST, NULL);
        size_t count = 0;
        for (; !trial.status && count < 10000; count++)
            guest_say(call, TAG_ITEM, encoded(&guest_entry_schema, &(GuestEntry){"/a"}));
        g_assert_cmpuint(trial.status, ==, 200);
        guest_close(call, end, NO_BYTES);

        g_autoptr(json_t) list = json_loads(trial.body->str, 0, NULL);
        g_assert_cmpuint(json_array_size(json_object_get(list, "entries")), ==, end ? 0 : count);
        g_assert_true(end ? trial.broken : trial.ended);
    }
}

static void test_slow_reader(void)
{
    static const uint8_t output[128 * KIB];
    GuestCall *call = start_process(HEADERS(STREAM));
    trial_congest(true);
    guest_say(call, TAG_STDOUT, BYTES(output, sizeof output));
    g_assert_false(call->reading);
    trial_congest(false);
    g_assert_true(call->reading);
}

static void test_large_input(void)
{
    size_t size = 10 * MIB + 1;
    g_autofree uint8_t *data = g_malloc(size);
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)(i % 251);
    g_autofree char *text = g_base64_encode(data, size);
    g_autofree char *message =
        g_strconcat("{\"process\":{\"pid\":1},\"input\":{\"stdin\":\"", text, "\"}}", NULL);
    unary(PROCESS "SendInput", message);

    auto_buffer Buffer received = {0};
    for (unsigned i = 0; !trial.ended; i++) {
        GuestInput input;
        GuestCall *call = guest_expect(i, GUEST_PROCESS_INPUT, &input);
        g_assert_cmpuint(trial.calls->len, ==, i + 1);
        g_assert_cmpuint(input.data.size, <=, MIB);
        buffer_append(&received, input.data);
        guest_close(call, STATUS_OK, NO_BYTES);
    }
    EXPECT(200, "{}");
    g_assert_cmpmem(buffer_bytes(&received).data, buffer_size(&received), data, size);

    g_autofree char *misplaced =
        g_strconcat("{\"input\":{\"stdin\":\"\"},\"process\":{\"tag\":\"", text, "\"}}", NULL);
    unary(PROCESS "SendInput", misplaced);
    EXPECT(400, "only the data");
}

static void test_streamed_input(void)
{
    trial_begin("POST", PROCESS "StreamInput", HEADERS(STREAM));
    send_enveloped("{\"start\":{\"process\":{\"pid\":1}}}");
    send_enveloped("{\"data\":{\"input\":{\"stdin\":\"YQ==\"}}}");
    send_enveloped("{\"keepalive\":{}}");
    send_enveloped("{\"data\":{\"input\":{\"stdin\":\"Yg==\"}}}");
    http_send_end(trial.exchange);
    settle();
    guest_close(guest_expect(0, GUEST_PROCESS_SIGNAL, NULL), STATUS_OK, NO_BYTES);
    for (unsigned i = 1; i <= 2; i++) {
        GuestInput input;
        GuestCall *call = guest_expect(i, GUEST_PROCESS_INPUT, &input);
        g_assert_cmpmem(input.data.data, input.data.size, &"ab"[i - 1], 1);
        g_assert_true(trial.calls->len == i + 1 && !trial.ended);
        guest_close(call, STATUS_OK, NO_BYTES);
    }
    g_assert_cmpmem(trial.body->str, trial.body->len, "\0\0\0\0\2{}\2\0\0\0\2{}", 14);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    loop_init();
    g_test_add_func("/rpc/admission", test_admission);
    g_test_add_func("/rpc/bad-requests", test_bad_requests);
    g_test_add_func("/rpc/spellings", test_spellings);
    g_test_add_func("/rpc/process-ends", test_process_ends);
    g_test_add_func("/rpc/timers", test_timers);
    g_test_add_func("/rpc/sandbox-dies", test_sandbox_dies);
    g_test_add_func("/rpc/garbled-guest", test_garbled_guest);
    g_test_add_func("/rpc/entries", test_entries);
    g_test_add_func("/rpc/long-list", test_long_list);
    g_test_add_func("/rpc/slow-reader", test_slow_reader);
    g_test_add_func("/rpc/large-input", test_large_input);
    g_test_add_func("/rpc/streamed-input", test_streamed_input);
    int status = g_test_run();
    trial_finish();
    return status;
}
