#include "bench/stock_guest.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/random.h"
#include "bench/pace.h"
#include "wire/guest.h"
#include "wire/link.h"

#define READ_SIZE (256 * KIB)
#define MAX_OUTPUT_SIZE (64 * KIB)
#define BULK_WINDOW MIB
#define MAX_PROCESSES 4096

typedef struct {
    Stream *stream;
    uint64_t unsent, received; /* of TAG_DATA */
    Buffer output, reply;
    GError *error;
} Call;

struct StockGuest {
    int fd;
    Channel *channel;
    Call call; /* the latest */
};

static void call_clear(Call *call)
{
    buffer_clear(&call->output);
    buffer_clear(&call->reply);
    g_clear_error(&call->error);
    *call = (Call){0};
}

static void on_output(void *data)
{
    /* converse() looks for output on every turn. */
}

StockGuest *stock_guest_new(int fd)
{
    static const ChannelHandler handler = {.output = on_output};
    StockGuest *guest = g_new(StockGuest, 1);
    *guest = (StockGuest){fd, channel_new(CHANNEL_GUEST_CALLER, 1, &handler, NULL)};
    channel_begin(guest->channel);
    return guest;
}

void stock_guest_free(StockGuest *guest)
{
    channel_free(guest->channel);
    call_clear(&guest->call);
    fd_clear(&guest->fd);
    g_free(guest);
}

static void on_message(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    Call *call = data;
    if (tag == TAG_DATA)
        call->received += payload.size;
    else if (tag == TAG_STDOUT && buffer_size(&call->output) < MAX_OUTPUT_SIZE)
        buffer_append(&call->output, payload);
}

static void on_closed(Status status, Bytes payload, void *data)
{
    Call *call = data;
    call->stream = NULL;
    call->error = stream_error(status, payload);
    buffer_append(&call->reply, payload);
}

static void send_chunk(Call *call)
{
    size_t size = MIN(call->unsent, CHANNEL_CHUNK);
    memset(stream_reserve(call->stream, size), 0, size);
    stream_commit(call->stream, TAG_DATA, size);
    call->unsent -= size;
    if (call->unsent == 0)
        stream_send(call->stream, TAG_END, NO_BYTES);
}

/* Returns with output left only if the socket is full. */
static bool transmit(StockGuest *guest, GError **error)
{
    for (;;) {
        Bytes output = channel_output(guest->channel);
        if (output.size > 0) {
            ssize_t size = send(guest->fd, output.data, output.size, MSG_DONTWAIT);
            if (size < 0)
                return errno == EAGAIN || fail_errno(error, "cannot write to the guest");
            channel_written(guest->channel, (size_t)size);
        } else if (guest->call.unsent > 0 && stream_writable(guest->call.stream)) {
            send_chunk(&guest->call);
        } else {
            return true;
        }
    }
}

static bool receive(StockGuest *guest, GError **error)
{
    ssize_t size = recv(guest->fd, channel_input_space(guest->channel, READ_SIZE), READ_SIZE, 0);
    if (size <= 0)
        return fail(error, STATUS_DISCONNECTED, "QEMU has ended");
    const char *fault = channel_received(guest->channel, (size_t)size);
    return !fault || fail(error, STATUS_INTERNAL, "the guest broke the protocol: %s", fault);
}

static bool converse(StockGuest *guest, GError **error)
{
    double deadline = pace_now() + STEP_TIMEOUT_MS;
    while (guest->call.stream) {
        if (!pace_check(error) || !transmit(guest, error))
            return false;
        short wanted = channel_output(guest->channel).size > 0 ? POLLIN | POLLOUT : POLLIN;
        int events = pace_poll(guest->fd, wanted, deadline, error);
        if (!events || (events != POLLOUT && !receive(guest, error)))
            return false;
    }
    return true;
}

static bool ask(StockGuest *guest, GuestOp op, const void *message, uint64_t upload, GError **error)
{
    static const StreamHandler handler = {.message = on_message, .closed = on_closed};
    auto_buffer Buffer payload = {0};
    StreamRequest request = {.op = op,
                             .window = BULK_WINDOW,
                             .payload =
                                 message_encode(guest_op_info(op)->request, message, &payload)};
    Call *call = &guest->call;
    call_clear(call);
    call->unsent = upload;
    call->stream = stream_open(guest->channel, &request, &handler, call);
    if (!call->stream)
        return fail(error, STATUS_DISCONNECTED, "the guest's channel takes no request");
    if (!converse(guest, error))
        return false;
    return !call->error || fail(error, STATUS_INTERNAL, "the guest: %s", call->error->message);
}

bool stock_guest_ping(StockGuest *guest, uint64_t up, uint64_t down, GError **error)
{
    return ask(guest, GUEST_PING, &(GuestPing){.send = down, .sink = up > 0}, up, error) &&
           ((guest->call.received == down && guest->call.unsent == 0) ||
            fail(error, STATUS_INTERNAL, "the guest ended a transfer early"));
}

bool stock_guest_activate(StockGuest *guest, bool rehearsal, GError **error)
{
    uint8_t seed[GUEST_SEED_SIZE];
    random_fill(seed, sizeof seed);
    GuestActivate request = {
        .realtime_ns = g_get_real_time() * 1000,
        .seed = BYTES(seed, sizeof seed),
        .hostname = "sandbox",
        .user = "user",
        .max_processes = MAX_PROCESSES,
        .rehearsal = rehearsal,
    };
    return ask(guest, GUEST_ACTIVATE, &request, 0, error);
}

bool stock_guest_quiesce(StockGuest *guest, GError **error)
{
    return ask(guest, GUEST_QUIESCE, &(GuestQuiesce){.freeze = true, .sync = true}, 0, error);
}

bool stock_guest_run(StockGuest *guest, const char *command, const char *expected, GError **error)
{
    static const char shell[] = "/bin/bash\0-l\0-c";
    auto_buffer Buffer arguments = {0};
    buffer_append(&arguments, BYTES(shell, sizeof shell));
    text_list_add(&arguments, command);
    if (!ask(guest, GUEST_PROCESS_START, &(GuestStart){text_list_of(&arguments)}, 0, error))
        return false;

    GuestExit end;
    if (!message_decode(&guest_exit_schema, buffer_bytes(&guest->call.reply), &end) ||
        end.code != 0 || end.signal != 0)
        return fail(error, STATUS_INTERNAL, "`%s` failed in the guest", command);
    buffer_append(&guest->call.output, BYTES("", 1));
    const char *output = (const char *)buffer_bytes(&guest->call.output).data;
    return !expected || g_str_equal(output, expected) ||
           fail(error, STATUS_INTERNAL, "`%s` printed something else", command);
}
