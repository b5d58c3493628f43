/*
 * Writes go straight to the kernel, and only what it refuses is queued. Reads land in one buffer
 * that all sockets share. So an idle connection holds no buffer at all.
 *
 * Closing a socket with unread input sends a reset, which can destroy an answer that the peer has
 * yet to read. So a closed transport lingers: it sends its queue, ends its direction, and discards
 * input until the peer ends too or the time is up.
 */
#include "base/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/loop.h"

#define READ_SIZE (256 * KIB)
#define CONGESTED_SIZE (64 * KIB)
#define LINGER_MS 30000
#define ACCEPTS_A_TURN 64
#define ACCEPT_RETRY_MS 100

typedef struct {
    Transport transport;
    int fd;
    Watch *watch;
    Buffer queue;
    Deferred failure;
    Timer *linger;
    int error; /* the first errno */
    bool reading, congested;
    bool ending, ended;       /* our direction: asked for, and done */
    bool hung_up, peer_ended; /* the peer's: known, and read up to */
    bool finished;            /* the kernel has no more news, beyond bytes to read */
    bool closed;              /* by the owner */
    bool silent;              /* no handler runs any more */
} Socket;

static void socket_destroy(Socket *self)
{
    deferred_cancel(&self->failure);
    g_clear_pointer(&self->linger, timer_free);
    g_clear_pointer(&self->watch, watch_free);
    buffer_clear(&self->queue);
    close(self->fd);
    g_rc_box_release(self);
}

static bool wants_input(const Socket *self)
{
    return self->watch && self->reading && !self->peer_ended;
}

static void update(Socket *self)
{
    if (!self->watch)
        return;
    bool sending = buffer_size(&self->queue) > 0;
    if (self->closed && (self->error || (self->peer_ended && !sending))) {
        socket_destroy(self);
        return;
    }
    if (self->error) {
        watch_set(self->watch, 0);
        if (!self->silent && self->transport.handler)
            deferred_schedule(&self->failure);
        return;
    }
    if (self->ending && !self->ended && !sending) {
        self->ended = true;
        shutdown(self->fd, SHUT_WR);
    }

    int events = sending ? UV_WRITABLE : 0;
    if (wants_input(self))
        events |= UV_READABLE;
    else if (!self->hung_up && self->transport.handler)
        events |= UV_DISCONNECT;
    else if (!events && self->hung_up && !self->finished)
        events = UV_PRIORITIZED; /* errors are reported only while something is watched */
    watch_set(self->watch, events);
}

static void set_error(Socket *self, int number)
{
    if (!self->error)
        self->error = number;
    buffer_clear(&self->queue);
}

/* Returns how many of the bytes need no queueing. */
static size_t send_some(Socket *self, Bytes bytes)
{
    ssize_t sent = TEMP_FAILURE_RETRY(send(self->fd, bytes.data, bytes.size, MSG_NOSIGNAL));
    if (sent >= 0)
        return (size_t)sent;
    if (errno != EAGAIN)
        set_error(self, errno);
    return 0;
}

static void send_queue(Socket *self)
{
    buffer_consume(&self->queue, send_some(self, buffer_bytes(&self->queue)));
    if (self->error || buffer_size(&self->queue) > 0)
        return;
    buffer_clear(&self->queue);
    bool was_congested = self->congested;
    self->congested = false;
    if (was_congested && !self->silent && self->transport.handler &&
        self->transport.handler->drained)
        self->transport.handler->drained(self->transport.data);
}

/* Returns whether bytes came. */
static bool receive(Socket *self)
{
    static uint8_t memory[READ_SIZE];
    ssize_t size = TEMP_FAILURE_RETRY(recv(self->fd, memory, sizeof memory, 0));
    if (size > 0 && !self->silent) {
        self->transport.handler->received(BYTES(memory, (size_t)size), self->transport.data);
    } else if (size == 0 && !self->error) {
        self->hung_up = self->peer_ended = true;
        if (!self->silent)
            self->transport.handler->ended(NULL, self->transport.data);
    } else if (size < 0 && errno != EAGAIN) {
        set_error(self, errno);
    }
    return size > 0;
}

static void report_failure(void *data)
{
    Socket *self = g_rc_box_acquire(data);
    /* What came before the failure often explains it. */
    while (!self->silent && wants_input(self) && receive(self))
        continue;
    if (!self->silent) {
        g_autoptr(GError) error = NULL;
        fail(&error, STATUS_DISCONNECTED, "the connection failed: %s", strerror(self->error));
        self->silent = true;
        self->transport.handler->ended(error, self->transport.data);
    }
    g_rc_box_release(self);
}

static void on_events(int events, void *data)
{
    Socket *self = g_rc_box_acquire(data);
    bool broken = events == (UV_READABLE | UV_WRITABLE | UV_DISCONNECT);

    if ((events & UV_WRITABLE) && buffer_size(&self->queue) > 0)
        send_queue(self);
    if (wants_input(self)) {
        if (events & UV_READABLE)
            receive(self);
    } else if (broken) {
        set_error(self, ECONNRESET);
    } else if ((events & UV_DISCONNECT) && !self->hung_up) {
        self->hung_up = true;
        if (!self->silent && self->transport.handler->hung_up)
            self->transport.handler->hung_up(self->transport.data);
    } else if (!(events & (UV_READABLE | UV_WRITABLE))) {
        self->finished = true;
    }
    update(self);
    g_rc_box_release(self);
}

static void socket_write(Transport *transport, Bytes bytes)
{
    Socket *self = (Socket *)transport;
    if (self->error || self->ending || bytes.size == 0)
        return;
    size_t sent = buffer_size(&self->queue) == 0 ? send_some(self, bytes) : 0;
    if (!self->error)
        buffer_append(&self->queue, BYTES(bytes.data + sent, bytes.size - sent));
    /* After an error too, so that a writer that loops until congestion stops. */
    if (self->error || buffer_size(&self->queue) >= CONGESTED_SIZE)
        self->congested = true;
    update(self);
}

static bool socket_congested(const Transport *transport)
{
    const Socket *self = (const Socket *)transport;
    return self->congested || self->error;
}

static void socket_set_reading(Transport *transport, bool reading)
{
    Socket *self = (Socket *)transport;
    self->reading = reading;
    update(self);
}

static void socket_shutdown(Transport *transport)
{
    Socket *self = (Socket *)transport;
    self->ending = true;
    update(self);
}

static void on_linger_over(void *data)
{
    socket_destroy(data);
}

static void socket_close(Transport *transport, bool flush)
{
    Socket *self = (Socket *)transport;
    self->closed = self->silent = true;
    if (!flush) {
        struct linger reset = {.l_onoff = 1};
        setsockopt(self->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
        socket_destroy(self);
        return;
    }
    self->ending = self->reading = true;
    self->linger = timer_new(on_linger_over, self);
    timer_start(self->linger, LINGER_MS);
    update(self);
}

Transport *socket_transport_new(int fd)
{
    static const TransportOps ops = {socket_write, socket_congested, socket_set_reading,
                                     socket_shutdown, socket_close};
    /* Fails, harmlessly, on a socket that is not TCP. */
    int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

    Socket *self = g_rc_box_new0(Socket);
    self->transport.ops = &ops;
    self->fd = fd;
    self->watch = watch_new(fd, 0, on_events, self);
    self->failure = (Deferred){report_failure, self};
    return &self->transport;
}

struct Listener {
    int fd;
    Watch *watch;
    Timer *retry;
    void (*accepted)(int fd, void *data);
    void *data;
};

static void on_connections(int events, void *data)
{
    Listener *listener = g_rc_box_acquire(data);
    for (int i = 0; i < ACCEPTS_A_TURN && listener->watch; i++) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            listener->accepted(fd, listener->data);
        } else if (errno == EAGAIN) {
            break;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            /* Out of descriptors or memory. The connection stays in the backlog, ready. */
            watch_set(listener->watch, 0);
            timer_start(listener->retry, ACCEPT_RETRY_MS);
            break;
        }
    }
    g_rc_box_release(listener);
}

static void on_retry(void *data)
{
    Listener *listener = data;
    watch_set(listener->watch, UV_READABLE);
}

Listener *listener_new(int fd, void (*accepted)(int fd, void *data), void *data)
{
    Listener *listener = g_rc_box_new(Listener);
    *listener = (Listener){fd, watch_new(fd, UV_READABLE, on_connections, listener),
                           timer_new(on_retry, listener), accepted, data};
    return listener;
}

void listener_free(Listener *listener)
{
    if (!listener)
        return;
    g_clear_pointer(&listener->watch, watch_free);
    timer_free(listener->retry);
    close(listener->fd);
    g_rc_box_release(listener);
}
