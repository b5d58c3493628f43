/*
 * What the way from a client to a guest costs, beyond the bare channel. One file goes up, and comes
 * back in three ways. It repeats a random block, so that checking it costs only a memcmp().
 */
#include "base/error.h"
#include "base/random.h"
#include "bench/pace.h"
#include "bench/rows.h"
#include "bench/workload.h"

#define LEAST_SHARE 0.6
#define FILE_SIZE (TRANSFER_MIB * MIB)
#define FILE_PATH "/home/user/transfer"
#define FILE_TARGET "/files?path=" FILE_PATH
/* A prime, so that no piece that is lost or repeated goes unnoticed. */
#define BLOCK_SIZE 262139

#define PORT "8000"
/* Listens before the command ends, and serves the file after it. */
#define SERVER_COMMAND                                                                        \
    "python3 -c '\n"                                                                          \
    "import os, socket\n"                                                                     \
    "server = socket.create_server((\"127.0.0.1\", " PORT "))\n"                              \
    "if os.fork(): os._exit(0)\n"                                                             \
    "while True:\n"                                                                           \
    "    with server.accept()[0] as peer, open(\"" FILE_PATH "\", \"rb\") as file:\n"         \
    "        for line in peer.makefile(\"rb\"):\n"                                            \
    "            if not line.strip(): break\n"                                                \
    "        size = os.fstat(file.fileno()).st_size\n"                                        \
    "        peer.sendall(b\"HTTP/1.0 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n\" % size)\n" \
    "        peer.sendfile(file)\n"                                                           \
    "' >/dev/null 2>&1"

/* A frame of Connect is a byte of flags, a big-endian length and JSON. */
#define FRAME_HEAD_SIZE 5
#define MAX_FRAME_SIZE (16 * MIB)
#define OUTPUT_REQUEST "{\"process\":{\"cmd\":\"/bin/cat\",\"args\":[\"" FILE_PATH "\"]}}"
#define OUTPUT_MEMBER "\"stdout\":\""

typedef struct Transfer Transfer;

typedef struct {
    const char *key;
    Baseline baseline;
    const char *before; /* a command to run before each sample, or NULL */
    const char *first;  /* the same, once before all */
    const char *port;   /* NULL for the daemon */
    const char *type;
    HttpHead head;
    /* Sends more of the request's body, and its end. Called again once there is room. */
    void (*send)(Transfer *transfer);
    /* Takes a piece of the response's body; NULL to ignore it. */
    bool (*take)(Transfer *transfer, Bytes bytes, GError **error);
} Way;

struct Transfer {
    const Way *way;
    const uint8_t *block;
    E2bStream *stream;
    bool sent;
    size_t moved; /* of the file */
    Buffer frames;
    Pending pending;
};

bool bench_call(Bench *bench, GError **error)
{
    Samples times = {0};
    E2bSandbox *sandbox = client_create(bench->client, error);
    if (!sandbox || !site_settle(bench->site, error))
        return false;
    while (times.count < MAX_SAMPLES) {
        double start = pace_now();
        if (!client_stat(bench->client, sandbox, error))
            return false;
        samples_add_since(&times, start);
    }
    report_add(bench->report,
               row_at_most(figure_of("call", "ms", &times), 3, bench->baselines[BASELINE_CHANNEL]));
    return true;
}

/* The file's next bytes, at most `limit`. */
static Bytes advance(Transfer *transfer, size_t limit)
{
    size_t offset = transfer->moved % BLOCK_SIZE;
    Bytes piece = BYTES(transfer->block + offset, MIN(limit, BLOCK_SIZE - offset));
    transfer->moved += piece.size;
    return piece;
}

static void send_nothing(Transfer *transfer)
{
    transfer->sent = true;
    http_send_end(transfer->stream->exchange);
}

static void send_file(Transfer *transfer)
{
    HttpExchange *exchange = transfer->stream->exchange;
    while (transfer->moved < FILE_SIZE && !http_congested(exchange))
        http_send_body(exchange, advance(transfer, FILE_SIZE - transfer->moved));
    if (transfer->moved == FILE_SIZE)
        send_nothing(transfer);
}

static void send_command(Transfer *transfer)
{
    const uint8_t head[FRAME_HEAD_SIZE] = {[FRAME_HEAD_SIZE - 1] = sizeof OUTPUT_REQUEST - 1};
    http_send_body(transfer->stream->exchange, BYTES(head, sizeof head));
    http_send_body(transfer->stream->exchange, bytes_of_text(OUTPUT_REQUEST));
    send_nothing(transfer);
}

static bool take_file(Transfer *transfer, Bytes bytes, GError **error)
{
    for (size_t done = 0; done < bytes.size;) {
        Bytes expected = advance(transfer, bytes.size - done);
        if (memcmp(bytes.data + done, expected.data, expected.size) != 0)
            return fail(error, STATUS_INTERNAL, "the bytes differ from those that went up");
        done += expected.size;
    }
    return true;
}

/* Parsing and decoding it would make the client the slowest part. */
static size_t output_size(Bytes json)
{
    const char *text = memmem(json.data, json.size, OUTPUT_MEMBER, strlen(OUTPUT_MEMBER));
    if (!text)
        return 0;
    text += strlen(OUTPUT_MEMBER);
    const char *end = memchr(text, '"', (size_t)((const char *)json.data + json.size - text));
    while (end && end[-1] == '=')
        end--;
    return end ? (size_t)(end - text) * 3 / 4 : 0;
}

static bool take_output(Transfer *transfer, Bytes bytes, GError **error)
{
    buffer_append(&transfer->frames, bytes);
    while ((bytes = buffer_bytes(&transfer->frames)).size >= FRAME_HEAD_SIZE) {
        size_t size = 0;
        for (size_t i = 1; i < FRAME_HEAD_SIZE; i++)
            size = size << 8 | bytes.data[i];
        if (size > MAX_FRAME_SIZE)
            return fail(error, STATUS_TOO_LARGE, "a frame has %zu bytes", size);
        if (bytes.size < FRAME_HEAD_SIZE + size)
            break;
        transfer->moved += output_size(BYTES(bytes.data + FRAME_HEAD_SIZE, size));
        buffer_consume(&transfer->frames, FRAME_HEAD_SIZE + size);
    }
    return true;
}

/* The sync keeps the upload's writing out of the next figure. */
static const Way ways[] = {
    {"transfer.upload", BASELINE_CHANNEL_UP, .before = "rm -f " FILE_PATH " && sync",
     .type = "application/octet-stream", .head = {"POST", FILE_TARGET, .length = FILE_SIZE},
     .send = send_file},
    {"transfer.download", BASELINE_CHANNEL_DOWN, .first = "sync", .type = "text/plain",
     .head = {"GET", FILE_TARGET}, .send = send_nothing, .take = take_file},
    {"transfer.output", BASELINE_CHANNEL_DOWN, .type = "application/connect+json",
     .head = {"POST", "/process.Process/Start", .length = HTTP_UNKNOWN_LENGTH},
     .send = send_command, .take = take_output},
    {"transfer.port", BASELINE_CHANNEL_DOWN, .first = SERVER_COMMAND, .port = PORT,
     .type = "text/plain", .head = {"GET", "/"}, .send = send_nothing, .take = take_file},
};

static void on_failed(HttpExchange *exchange, const GError *error, void *data)
{
    Transfer *transfer = data;
    g_clear_pointer(&transfer->stream, e2b_stream_free);
    pending_finish(NULL, error, &transfer->pending);
}

static void on_head(HttpExchange *exchange, const HttpHead *head, void *data)
{
    g_autoptr(GError) error = NULL;
    if (head->status != 200) {
        fail(&error, STATUS_INTERNAL, "the answer is HTTP %u", head->status);
        on_failed(exchange, error, data);
    }
}

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    Transfer *transfer = data;
    g_autoptr(GError) error = NULL;
    if (transfer->way->take && !transfer->way->take(transfer, bytes, &error))
        on_failed(exchange, error, data);
}

static void on_end(HttpExchange *exchange, void *data)
{
    Transfer *transfer = data;
    g_autoptr(GError) error = NULL;
    if (transfer->moved != FILE_SIZE)
        fail(&error, STATUS_INTERNAL, "%zu bytes went, not %zu", transfer->moved, FILE_SIZE);
    on_failed(exchange, error, data);
}

static void on_drained(HttpExchange *exchange, void *data)
{
    Transfer *transfer = data;
    if (!transfer->sent)
        transfer->way->send(transfer);
}

static bool move_file(Client *client, E2bSandbox target, const Way *way, const uint8_t *block,
                      GError **error)
{
    static const HttpHandler handler = {on_head, on_body, on_end, on_drained, on_failed};
    target.port = way->port;
    Transfer transfer = {way, block, .pending = {1}};
    transfer.stream = e2b_stream_open(client->e2b, &target, &way->head, way->type, error);
    if (!transfer.stream)
        return false;
    http_exchange_set_handler(transfer.stream->exchange, &handler, &transfer);
    way->send(&transfer);

    bool moved = pending_wait(&transfer.pending, STEP_TIMEOUT_MS, error) &&
                 pending_check(&transfer.pending, error);
    g_clear_pointer(&transfer.stream, e2b_stream_free);
    buffer_clear(&transfer.frames);
    pending_clear(&transfer.pending);
    return moved;
}

static bool measure_way(Bench *bench, const E2bSandbox *sandbox, const Way *way,
                        const uint8_t *block, Row *row, GError **error)
{
    Client *client = bench->client;
    Samples times = {0};
    if (way->first && !client_run(client, sandbox, way->first, "", error))
        return false;
    while (times.count < TRANSFER_SAMPLES) {
        if ((way->before && !client_run(client, sandbox, way->before, "", error)) ||
            !site_settle(bench->site, error))
            return false;
        double start = pace_now();
        if (!move_file(client, *sandbox, way, block, error))
            return false;
        samples_add_since(&times, start);
    }
    *row = row_at_least(figure_throughput(way->key, TRANSFER_MIB, &times), LEAST_SHARE,
                        bench->baselines[way->baseline]);
    return true;
}

bool bench_transfer(Bench *bench, GError **error)
{
    g_autofree uint8_t *block = g_malloc(BLOCK_SIZE);
    random_fill(block, BLOCK_SIZE);
    E2bSandbox *sandbox = client_create(bench->client, error);
    if (!sandbox)
        return false;

    Row rows[G_N_ELEMENTS(ways)];
    size_t worst = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(ways); i++) {
        if (!measure_way(bench, sandbox, &ways[i], block, &rows[i], error))
            return fail_context(error, "%s", ways[i].key);
        if (row_ratio(&rows[i]) < row_ratio(&rows[worst]))
            worst = i;
    }

    /* The plain key stands for the way that is furthest from its target. */
    Row summary = rows[worst];
    summary.figure.key = "transfer";
    report_add(bench->report, summary);
    for (size_t i = 0; i < G_N_ELEMENTS(ways); i++)
        report_add(bench->report, rows[i]);
    return true;
}
