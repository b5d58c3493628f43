#include "cli/e2b_process.h"

#include <signal.h>
#include <unistd.h>

#include "base/error.h"

/* A frame is a byte of flags, a big-endian length and JSON. */
#define FRAME_HEAD_SIZE 5
#define FRAME_LAST 2
#define MAX_FRAME_SIZE (16 * MIB)

#define SIGNAL_PREFIX "signal: "
#define SIGNAL_STATUS_BASE 128
#define UNKNOWN_STATUS 255

struct E2bProcess {
    E2b *client;
    E2bSandbox sandbox;
    E2bStream *stream;
    const E2bProcessHandler *handler;
    void *data;
    Buffer received;
    json_int_t pid;
    int status; /* -1 until the command has ended */
};

static const struct {
    const char *key;
    int fd;
} outputs[] = {{"stdout", STDOUT_FILENO}, {"stderr", STDERR_FILENO}};

/* As on E2B, whatever cannot be run is an invalid argument; only the message's end says why. */
static const struct {
    const char *ending;
    Status status;
} start_errors[] = {{"No such file or directory", STATUS_NOT_FOUND},
                    {"Permission denied", STATUS_FORBIDDEN},
                    {"Exec format error", STATUS_FORBIDDEN}};

/* A signal comes only by its description: "signal: killed", "signal: aborted (core dumped)". */
static int shell_status(const json_t *end)
{
    json_int_t code = json_integer_value(json_object_get(end, "exitCode"));
    if (code >= 0)
        return (int)MIN(code, UNKNOWN_STATUS);

    const char *text = reply_text(end, "status");
    if (!g_str_has_prefix(text, SIGNAL_PREFIX))
        return UNKNOWN_STATUS;
    g_auto(GStrv) parts = g_strsplit(text + strlen(SIGNAL_PREFIX), " (core", 2);
    for (int number = 1; parts[0] && number < NSIG; number++)
        if (g_ascii_strcasecmp(parts[0], strsignal(number)) == 0)
            return SIGNAL_STATUS_BASE + number;
    return UNKNOWN_STATUS;
}

static void take_event(E2bProcess *process, const json_t *event)
{
    const json_t *start = json_object_get(event, "start");
    if (start) {
        process->pid = json_integer_value(json_object_get(start, "pid"));
        if (process->handler->started)
            process->handler->started(process->data);
    }
    for (size_t i = 0; process->handler->output && i < G_N_ELEMENTS(outputs); i++) {
        size_t size;
        g_autofree uint8_t *bytes =
            g_base64_decode(reply_text(json_object_get(event, "data"), outputs[i].key), &size);
        if (size > 0)
            process->handler->output(outputs[i].fd, BYTES(bytes, size), process->data);
    }
    const json_t *end = json_object_get(event, "end");
    if (end)
        process->status = shell_status(end);
}

static bool take_frame(E2bProcess *process, uint8_t flags, Bytes text, GError **error)
{
    g_autoptr(json_t) frame = json_loadb((const char *)text.data, text.size, 0, NULL);
    if (!frame)
        return fail(error, STATUS_INTERNAL, "the server sent malformed JSON");
    if (!(flags & FRAME_LAST)) {
        take_event(process, json_object_get(frame, "event"));
        return true;
    }

    const json_t *problem = json_object_get(frame, "error");
    if (!problem)
        return true;
    Status status = STATUS_INTERNAL;
    const char *message = reply_text(problem, "message");
    for (size_t i = 0; process->pid == 0 && i < G_N_ELEMENTS(start_errors); i++)
        if (g_str_has_suffix(message, start_errors[i].ending))
            status = start_errors[i].status;
    return fail(error, status, "%s", message);
}

static bool take_frames(E2bProcess *process, GError **error)
{
    while (buffer_size(&process->received) >= FRAME_HEAD_SIZE) {
        Bytes bytes = buffer_bytes(&process->received);
        uint32_t size;
        memcpy(&size, bytes.data + 1, sizeof size);
        size = GUINT32_FROM_BE(size);
        if (size > MAX_FRAME_SIZE)
            return fail(error, STATUS_TOO_LARGE, "the server sent an oversized frame");
        if (bytes.size < FRAME_HEAD_SIZE + size)
            break;
        if (!take_frame(process, bytes.data[0], BYTES(bytes.data + FRAME_HEAD_SIZE, size), error))
            return false;
        buffer_consume(&process->received, FRAME_HEAD_SIZE + size);
    }
    return true;
}

/* Once the command's end is known, what happens to the stream no longer matters. */
static void finish(E2bProcess *process, const GError *error)
{
    g_clear_pointer(&process->stream, e2b_stream_free);
    process->handler->ended(process->status, process->status < 0 ? error : NULL, process->data);
}

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    E2bProcess *process = data;
    g_autoptr(GError) error = NULL;
    buffer_append(&process->received, bytes);
    if (!take_frames(process, &error))
        finish(process, error);
}

static void on_failed(HttpExchange *exchange, const GError *cause, void *data)
{
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_DISCONNECTED, "lost the sandbox before the command ended%s%s",
         cause ? ": " : "", cause ? cause->message : "");
    finish(data, error);
}

static void on_end(HttpExchange *exchange, void *data)
{
    on_failed(exchange, NULL, data);
}

static void on_refusal(HttpExchange *exchange, Bytes body, const GError *cause, void *data)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(json_t) reply = reply_parse(http_incoming(exchange)->status, body, &error);
    on_failed(exchange, reply ? cause : error, data);
}

static void on_head(HttpExchange *exchange, const HttpHead *head, void *data)
{
    if (head->status != 200)
        http_gather_body(exchange, MAX_FRAME_SIZE, on_refusal, data);
}

static char *start_request(const char *const *arguments, bool with_input, GError **error)
{
    g_autoptr(json_t) list = json_array();
    for (const char *const *argument = arguments; *argument; argument++) {
        if (json_array_append_new(list, json_string(*argument)) < 0) {
            fail(error, STATUS_INVALID, "E2B's API takes only UTF-8 text as arguments");
            return NULL;
        }
    }
    json_array_remove(list, 0);
    g_autoptr(json_t) request = json_pack("{s:{s:s, s:O}, s:b}", "process", "cmd", arguments[0],
                                          "args", list, "stdin", with_input);
    return json_dumps(request, JSON_COMPACT);
}

E2bProcess *e2b_process_start(E2b *client, const E2bSandbox *sandbox, const char *const *arguments,
                              bool with_input, const E2bProcessHandler *handler, void *data,
                              GError **error)
{
    static const HttpHandler stream_handler = {
        .head = on_head, .body = on_body, .end = on_end, .failed = on_failed};
    g_autofree char *request = start_request(arguments, with_input, error);
    if (!request)
        return NULL;
    Bytes body = bytes_of_text(request);
    HttpHead head = {.method = "POST",
                     .target = "/process.Process/Start",
                     .length = (int64_t)(FRAME_HEAD_SIZE + body.size)};
    E2bStream *stream = e2b_stream_open(client, sandbox, &head, "application/connect+json", error);
    if (!stream)
        return NULL;

    E2bProcess *process = g_new(E2bProcess, 1);
    *process = (E2bProcess){client, *sandbox, stream, handler, data, .status = -1};
    http_exchange_set_handler(stream->exchange, &stream_handler, process);
    uint8_t frame_head[FRAME_HEAD_SIZE] = {0};
    memcpy(frame_head + 1, &(uint32_t){GUINT32_TO_BE((uint32_t)body.size)}, sizeof(uint32_t));
    http_send_body(stream->exchange, BYTES(frame_head, sizeof frame_head));
    http_send_body(stream->exchange, body);
    http_send_end(stream->exchange);
    return process;
}

void e2b_process_free(E2bProcess *process)
{
    g_clear_pointer(&process->stream, e2b_stream_free);
    buffer_clear(&process->received);
    g_free(process);
}

void e2b_process_set_reading(E2bProcess *process, bool reading)
{
    if (process->stream)
        http_set_reading(process->stream->exchange, reading);
}

void e2b_process_send(E2bProcess *process, Bytes bytes, E2bDone done, void *data)
{
    json_t *request = json_pack("{s:{s:I}}", "process", "pid", process->pid);
    if (bytes.size > 0) {
        g_autofree char *text = g_base64_encode(bytes.data, bytes.size);
        json_object_set_new(request, "input", json_pack("{s:s}", "stdin", text));
    }
    e2b_rpc(process->client, &process->sandbox,
            bytes.size > 0 ? "/process.Process/SendInput" : "/process.Process/CloseStdin", request,
            done, data);
}
