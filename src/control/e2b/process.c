/* The service process.Process. */
#include <signal.h>

#include "base/error.h"
#include "control/e2b/protojson.h"
#include "control/e2b/reply.h"
#include "control/e2b/rpc.h"

#define KEEPALIVE "{\"event\":{\"keepalive\":{}}}"
#define DEFAULT_COLUMNS 80
#define DEFAULT_ROWS 24
#define INPUT_PIECE_SIZE (256 * KIB)

/* Input on its way to one process: a piece at a time, which keeps the order. */
typedef struct {
    uint32_t pid;
    char *tag;
    bool terminal;
    Buffer data;
} Input;

static bool read_selector(const json_t *message, GuestSelector *selector, GError **error)
{
    json_t *process = NULL;
    *selector = (GuestSelector){0};
    if (!json_member_object(message, "process", &process, error) ||
        !protojson_member_uint32(process, "pid", UINT32_MAX, &selector->pid, error) ||
        !json_member_text(process, "tag", &selector->tag, error))
        return false;
    if (selector->pid || (selector->tag && *selector->tag))
        return true;
    if (json_object_size(process) > 0)
        return fail(error, STATUS_NOT_FOUND, "no process has pid 0 or an empty tag");
    return fail(error, STATUS_INVALID, "process must have a pid or a tag");
}

/* Leaves both sizes alone if the message has no terminal. */
static bool read_terminal(const json_t *message, uint32_t *columns, uint32_t *rows, GError **error)
{
    json_t *terminal = NULL, *size = NULL;
    if (!json_member_object(message, "pty", &terminal, error) ||
        !json_member_object(terminal, "size", &size, error) ||
        !protojson_member_uint32(size, "cols", UINT16_MAX, columns, error) ||
        !protojson_member_uint32(size, "rows", UINT16_MAX, rows, error))
        return false;
    if (terminal) {
        *columns = *columns ?: DEFAULT_COLUMNS;
        *rows = *rows ?: DEFAULT_ROWS;
    }
    return true;
}

static bool read_arguments(const json_t *config, Buffer *list, GError **error)
{
    const char *program = "";
    json_t *arguments = NULL, *argument;
    if (!json_member_text(config, "cmd", &program, error) ||
        !json_member_array(config, "args", &arguments, error))
        return false;
    if (!*program)
        return fail(error, STATUS_INVALID, "process.cmd is required");
    text_list_add(list, program);
    size_t i;
    json_array_foreach (arguments, i, argument) {
        if (!json_is_string(argument))
            return fail(error, STATUS_INVALID, "args must hold only strings");
        text_list_add(list, json_string_value(argument));
    }
    return true;
}

static bool request_start(Rpc *rpc, const json_t *message, GError **error)
{
    auto_buffer Buffer arguments = {0};
    auto_buffer Buffer environment = {0};
    json_t *config = NULL;
    GuestStart start = {.user = rpc_user(rpc), .input = true, .deadline_ms = rpc_timeout_ms(rpc)};
    if (!json_member_object(message, "process", &config, error) ||
        !read_arguments(config, &arguments, error) ||
        !json_member_environment(config, "envs", &environment, error) ||
        !json_member_text(config, "cwd", &start.directory, error) ||
        !json_member_text(message, "tag", &start.tag, error) ||
        !json_member_flag(message, "stdin", &start.input, error) ||
        !read_terminal(message, &start.columns, &start.rows, error))
        return false;
    start.arguments = text_list_of(&arguments);
    start.environment = text_list_of(&environment);
    return rpc_call(rpc, GUEST_PROCESS_START, &start);
}

static bool request_connect(Rpc *rpc, const json_t *message, GError **error)
{
    GuestAttach attach = {0};
    return read_selector(message, &attach.process, error) &&
           rpc_call(rpc, GUEST_PROCESS_ATTACH, &attach);
}

static void send_start(Rpc *rpc, const GuestFeed *feed)
{
    rpc_send(rpc, json_pack("{s:{s:{s:I}}}", "event", "start", "pid", (json_int_t)feed->pid));
}

static bool send_output(Rpc *rpc, uint8_t tag, Bytes output, GError **error)
{
    static const char *const openings[] = {
        [TAG_STDOUT] = "{\"event\":{\"data\":{\"stdout\":\"",
        [TAG_STDERR] = "{\"event\":{\"data\":{\"stderr\":\"",
        [TAG_TERMINAL] = "{\"event\":{\"data\":{\"pty\":\"",
    };
    if (tag >= G_N_ELEMENTS(openings) || !openings[tag])
        return reply_fail_garbled(error);
    Buffer *message = rpc_message_begin(rpc);
    buffer_append(message, bytes_of_text(openings[tag]));
    protojson_encode_bytes(output, message);
    buffer_append(message, bytes_of_text("\"}}}"));
    rpc_message_end(rpc);
    return true;
}

/* In the words of Go's os.ProcessState, which clients show to their users. */
static json_t *describe_exit(const GuestExit *end)
{
    if (!end->signal)
        return json_sprintf("exit status %u", end->code);
    g_autofree char *name = g_ascii_strdown(strsignal((int)end->signal), -1);
    return json_sprintf("signal: %s", name);
}

static bool send_end(Rpc *rpc, Bytes reply, GError **error)
{
    GuestExit end;
    if (!message_decode(&guest_exit_schema, reply, &end) || end.code > UINT8_MAX ||
        end.signal >= NSIG)
        return reply_fail_garbled(error);
    if (end.deadline)
        return fail(error, STATUS_TIMEOUT, "the process was killed because its deadline passed");

    int code = end.signal ? -1 : (int)end.code;
    g_autoptr(json_t) status = describe_exit(&end);
    rpc_send(rpc,
             json_pack("{s:{s:{s:i, s:b, s:O, s:O*}}}", "event", "end", "exitCode", code, "exited",
                       !end.signal, "status", status, "error", code ? status : NULL));
    return true;
}

static json_t *describe_process(Bytes payload)
{
    GuestProcess process;
    if (!message_decode(&guest_process_schema, payload, &process))
        return NULL;
    const char *program = text_list_next(process.arguments, NULL) ?: "";
    json_t *arguments = json_array(), *environment = json_object();
    TEXT_LIST_FOREACH (argument, process.arguments)
        if (argument != program)
            json_array_append_new(arguments, json_text(argument));
    TEXT_LIST_FOREACH (variable, process.environment) {
        g_autofree char *name = g_utf8_make_valid(variable, -1);
        char *value = name;
        strsep(&value, "=");
        json_object_set_new(environment, name, json_string(value ?: ""));
    }
    return json_pack("{s:{s:o, s:o, s:o, s:o*}, s:I, s:o*}", "config", "cmd", json_text(program),
                     "args", arguments, "envs", environment, "cwd",
                     *process.directory ? json_text(process.directory) : NULL, "pid",
                     (json_int_t)process.pid, "tag", *process.tag ? json_text(process.tag) : NULL);
}

static bool request_list(Rpc *rpc, const json_t *message, GError **error)
{
    return rpc_call(rpc, GUEST_PROCESS_LIST, NULL);
}

/* Signal 0 only asks whether the process is there. */
static bool check_process(Rpc *rpc, GuestSelector process)
{
    return rpc_call(rpc, GUEST_PROCESS_SIGNAL, &(GuestSignal){process, 0});
}

static bool request_update(Rpc *rpc, const json_t *message, GError **error)
{
    GuestResize resize = {0};
    if (!read_selector(message, &resize.process, error) ||
        !read_terminal(message, &resize.columns, &resize.rows, error))
        return false;
    return resize.columns ? rpc_call(rpc, GUEST_PROCESS_RESIZE, &resize)
                          : check_process(rpc, resize.process);
}

static bool request_signal(Rpc *rpc, const json_t *message, GError **error)
{
    static const struct {
        const char *name;
        uint32_t number;
    } signals[] = {{"SIGNAL_SIGKILL", SIGKILL}, {"SIGNAL_SIGTERM", SIGTERM}};

    GuestSelector process;
    if (!read_selector(message, &process, error))
        return false;
    const json_t *given = json_object_get(message, "signal");
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        if (json_number_value(given) == signals[i].number ||
            g_strcmp0(json_string_value(given), signals[i].name) == 0)
            return rpc_call(rpc, GUEST_PROCESS_SIGNAL, &(GuestSignal){process, signals[i].number});
    return fail(error, STATUS_UNSUPPORTED, "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
}

static bool request_close_input(Rpc *rpc, const json_t *message, GError **error)
{
    GuestInput input = {.close = true};
    return read_selector(message, &input.process, error) &&
           rpc_call(rpc, GUEST_PROCESS_INPUT, &input);
}

static void input_free(void *data)
{
    Input *input = data;
    buffer_clear(&input->data);
    g_free(input->tag);
    g_free(input);
}

static Input *input_open(Rpc *rpc, const json_t *message, GError **error)
{
    GuestSelector process;
    if (!read_selector(message, &process, error))
        return NULL;
    Input *input = g_new(Input, 1);
    *input = (Input){process.pid, g_strdup(process.tag)};
    rpc_set_state(rpc, input, input_free);
    return input;
}

static bool input_send_piece(Rpc *rpc, Input *input)
{
    Bytes piece = buffer_bytes(&input->data);
    piece.size = MIN(piece.size, INPUT_PIECE_SIZE);
    rpc_call(rpc, GUEST_PROCESS_INPUT,
             &(GuestInput){{input->pid, input->tag}, piece, input->terminal});
    buffer_consume(&input->data, piece.size);
    return true;
}

static bool input_continue(Rpc *rpc, Bytes reply, GError **error)
{
    Input *input = rpc_state(rpc);
    return buffer_size(&input->data) == 0 || input_send_piece(rpc, input);
}

static bool input_write(Rpc *rpc, Input *input, const json_t *message, GError **error)
{
    json_t *choice = NULL;
    if (!json_member_object(message, "input", &choice, error))
        return false;
    input->terminal = json_is_string(json_object_get(choice, "pty"));
    if (input->terminal == json_is_string(json_object_get(choice, "stdin")))
        return fail(error, STATUS_INVALID, "input must have either stdin or pty, in base64");
    return rpc_member_bytes(rpc, choice, input->terminal ? "pty" : "stdin", &input->data, error) &&
           input_send_piece(rpc, input);
}

static bool request_input(Rpc *rpc, const json_t *message, GError **error)
{
    Input *input = input_open(rpc, message, error);
    return input && input_write(rpc, input, message, error);
}

static bool request_streamed_input(Rpc *rpc, const json_t *message, GError **error)
{
    json_t *start = NULL, *data = NULL, *keepalive = NULL;
    if (!json_member_object(message, "start", &start, error) ||
        !json_member_object(message, "data", &data, error) ||
        !json_member_object(message, "keepalive", &keepalive, error))
        return false;
    Input *input = rpc_state(rpc);
    if (start && !input) {
        input = input_open(rpc, start, error);
        return input && check_process(rpc, (GuestSelector){input->pid, input->tag});
    }
    if (data && input)
        return input_write(rpc, input, data, error);
    return keepalive || fail(error, STATUS_INVALID, "the stream must be one start and then data");
}

const RpcMethod process_methods[] = {
    {"Start", RPC_SERVER_STREAM, request_start, send_end, .ready = send_start, .event = send_output,
     .keepalive = KEEPALIVE},
    {"Connect", RPC_SERVER_STREAM, request_connect, send_end, .ready = send_start,
     .event = send_output, .keepalive = KEEPALIVE},
    {"List", RPC_UNARY, request_list, .list = "processes", .item = describe_process},
    {"Update", RPC_UNARY, request_update},
    {"SendSignal", RPC_UNARY, request_signal},
    {"SendInput", RPC_UNARY, request_input, input_continue, .bulk = true},
    {"StreamInput", RPC_CLIENT_STREAM, request_streamed_input, input_continue, .bulk = true},
    {"CloseStdin", RPC_UNARY, request_close_input},
    {0},
};
