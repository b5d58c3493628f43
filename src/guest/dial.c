#include "guest/dial.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "guest/port.h"

/* For a server whose backlog is full, and for the last data after the host has gone. */
#define PATIENCE_MS 10000

typedef struct {
    Call *call;
    Poller socket;
    Alarm patience;
    size_t attempts;
    bool connected;
    Buffer backlog; /* for the socket */
    bool host_ended, server_ended;
    bool shut; /* nothing more goes to the socket */
} Dial;

static const char *const addresses[] = {"127.0.0.1", "::1", GUEST_ADDRESS};

static void pump(void *data);

static void close_socket(Dial *dial)
{
    if (dial->socket.fd >= 0)
        close(poller_stop(&dial->socket));
}

/* Unless all went well, the server sees a reset: it must not take a cut request for a whole one. */
static void dial_end(Dial *dial, Status status, const char *trouble)
{
    if (status != STATUS_OK) {
        struct linger reset = {.l_onoff = 1};
        setsockopt(dial->socket.fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
        call_fail(dial->call, status, "port %u %s", dial->call->request.dial.port, trouble);
    } else {
        call_succeed(dial->call);
    }
    close_socket(dial);
    alarm_stop(&dial->patience);
    buffer_clear(&dial->backlog);
    free(dial);
}

static int start_connecting(const char *host, uint16_t port)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};
    if (inet_pton(AF_INET6, host, &address.v6.sin6_addr) != 1)
        address.v4 = (struct sockaddr_in){AF_INET, htons(port), {inet_addr(host)}};

    auto_close int fd =
        socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &address.any, sizeof address) < 0 && errno != EINPROGRESS))
        return -1;
    return descriptor_take(&fd);
}

static void try_next_address(Dial *dial)
{
    close_socket(dial);
    while (dial->attempts < COUNT_OF(addresses)) {
        int fd =
            start_connecting(addresses[dial->attempts++], (uint16_t)dial->call->request.dial.port);
        if (fd >= 0) {
            poller_start(&dial->socket, fd, EPOLLIN | EPOLLOUT, pump, dial);
            return;
        }
    }
    dial_end(dial, STATUS_UNAVAILABLE, "is not open");
}

/* With nobody listening, a socket that is given the very port that it dials connects to itself. */
static bool has_connected(const Dial *dial)
{
    struct sockaddr_in6 own = {0}, peer = {0};
    return getpeername(dial->socket.fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0 &&
           getsockname(dial->socket.fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}) == 0 &&
           own.sin6_port != peer.sin6_port;
}

/* Returns how much is dealt with. A server may answer and stop reading; its answer still counts. */
static size_t write_socket(Dial *dial, Bytes bytes)
{
    if (dial->shut)
        return bytes.size;
    if (!dial->connected || !dial->socket.writable || bytes.size == 0)
        return 0;
    ssize_t written = send(dial->socket.fd, bytes.data, bytes.size, MSG_NOSIGNAL);
    dial->shut = written < 0 && errno != EAGAIN;
    dial->socket.writable = written == (ssize_t)bytes.size;
    return dial->shut ? bytes.size : (size_t)(written < 0 ? 0 : written);
}

static void write_backlog(Dial *dial)
{
    buffer_consume(&dial->backlog, write_socket(dial, buffer_bytes(&dial->backlog)));
    if (buffer_size(&dial->backlog) > 0)
        return;
    buffer_clear(&dial->backlog);
    if (dial->call->stream)
        stream_set_reading(dial->call->stream, true);
    if (dial->host_ended && !dial->shut) {
        shutdown(dial->socket.fd, SHUT_WR);
        dial->shut = true;
    }
}

static bool read_socket(Dial *dial)
{
    Stream *stream = dial->call->stream;
    if (dial->server_ended || !dial->socket.readable || !port_admits(stream, &dial->socket.task))
        return true;
    ssize_t size = recv(dial->socket.fd, stream_reserve(stream, CHANNEL_CHUNK), CHANNEL_CHUNK, 0);
    if (size < 0) {
        dial->socket.readable = false;
        return errno == EAGAIN;
    }
    stream_commit(stream, size > 0 ? TAG_DATA : TAG_END, (size_t)size);
    port_note_activity();
    dial->server_ended = size == 0;
    task_schedule(&dial->socket.task);
    return true;
}

static void pump(void *data)
{
    Dial *dial = data;
    if (!dial->connected) {
        if (!dial->socket.writable)
            return;
        if (!has_connected(dial)) {
            try_next_address(dial);
            return;
        }
        dial->connected = true;
        alarm_stop(&dial->patience);
        setsockopt(dial->socket.fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        stream_send(dial->call->stream, TAG_READY, NO_BYTES);
    }
    write_backlog(dial);
    if (!read_socket(dial))
        dial_end(dial, STATUS_UNAVAILABLE, "reset the connection");
    else if (dial->server_ended && dial->host_ended && dial->shut)
        dial_end(dial, STATUS_OK, NULL);
}

static void on_message(void *data, uint8_t tag, Bytes payload)
{
    Dial *dial = data;
    if (dial->host_ended || (tag != TAG_DATA && tag != TAG_END)) {
        call_reject_message(dial->call, tag);
        return;
    }
    port_note_activity();
    size_t written = buffer_size(&dial->backlog) == 0 ? write_socket(dial, payload) : 0;
    buffer_append(&dial->backlog, BYTES(payload.data + written, payload.size - written));
    if (buffer_size(&dial->backlog) > 0)
        stream_set_reading(dial->call->stream, false);
    dial->host_ended = tag == TAG_END;
    if (dial->host_ended)
        pump(dial);
}

static void on_lost(void *data, Status status)
{
    Dial *dial = data;
    if (status != STATUS_OK || !dial->connected) {
        dial_end(dial, STATUS_CANCELLED, "was given up");
        return;
    }
    dial->host_ended = dial->server_ended = true;
    alarm_start(&dial->patience, PATIENCE_MS);
    pump(dial);
}

static void on_timeout(void *data)
{
    dial_end(data, STATUS_UNAVAILABLE, "does not accept connections");
}

void dial_start(Call *call)
{
    static const CallHandler handler = {on_message, pump, on_lost};
    uint32_t port = call->request.dial.port;
    if (port == 0 || port > UINT16_MAX) {
        call_fail(call, STATUS_INVALID, "%u is not a port", port);
        return;
    }
    Dial *dial = NEW(Dial);
    *dial = (Dial){.call = call, .socket.fd = -1, .patience = {on_timeout, dial}};
    call_set_handler(call, &handler, dial);
    alarm_start(&dial->patience, PATIENCE_MS);
    try_next_address(dial);
}
