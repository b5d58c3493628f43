#include "gateway/flow.h"

#include <sys/socket.h>

#include "base/error.h"
#include "base/socket.h"
#include "gateway/policy.h"
#include "gateway/quota.h"

typedef struct {
    Transport transport;
    Transport *inner; /* NULL once revoked */
    int fd;
    Permit permit;
    PolicyWatcher watcher;
    bool permitted_for_good;
    bool reading, failed;
    bool held[DIRECTION_COUNT]; /* by the bandwidth limit */
    Timer *releases[DIRECTION_COUNT];
    Deferred revocation;
} Flow;

static void update_reading(Flow *self)
{
    if (self->inner)
        transport_set_reading(self->inner, self->reading && !self->held[FROM_GUEST]);
}

static void spend(Flow *self, Direction direction, size_t size)
{
    uint64_t wait_ms = quota_spend(direction, size);
    if (wait_ms == 0)
        return;
    self->held[direction] = true;
    timer_start(self->releases[direction], wait_ms);
    update_reading(self);
}

static bool flow_congested(const Transport *transport)
{
    const Flow *self = (const Flow *)transport;
    return !self->inner || self->held[TO_GUEST] || transport_congested(self->inner);
}

static void on_received(Bytes bytes, void *data)
{
    Flow *self = data;
    spend(self, FROM_GUEST, bytes.size);
    self->transport.handler->received(bytes, self->transport.data);
}

static void on_drained(void *data)
{
    Flow *self = data;
    if (!flow_congested(&self->transport) && self->transport.handler->drained)
        self->transport.handler->drained(self->transport.data);
}

static void on_ended(const GError *error, void *data)
{
    Flow *self = data;
    if (self->failed)
        return;
    self->failed = error != NULL;
    self->transport.handler->ended(error, self->transport.data);
}

static void on_hung_up(void *data)
{
    Flow *self = data;
    if (!self->reading && self->transport.handler->hung_up)
        self->transport.handler->hung_up(self->transport.data);
}

static void release_reading(void *data)
{
    Flow *self = data;
    self->held[FROM_GUEST] = false;
    update_reading(self);
}

static void release_writing(void *data)
{
    Flow *self = data;
    self->held[TO_GUEST] = false;
    on_drained(self);
}

static void report_revocation(void *self)
{
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_FORBIDDEN, "the network policy no longer allows the connection");
    on_ended(error, self);
}

static void on_policy_changed(void *data)
{
    Flow *self = data;
    if (self->inner && !self->permitted_for_good && !permit_holds(&self->permit)) {
        g_clear_pointer(&self->inner, transport_abort);
        deferred_schedule(&self->revocation);
    }
    for (Direction direction = 0; direction < DIRECTION_COUNT; direction++)
        if (self->held[direction])
            timer_start(self->releases[direction], quota_spend(direction, 0));
}

static void flow_write(Transport *transport, Bytes bytes)
{
    Flow *self = (Flow *)transport;
    if (!self->inner)
        return;
    transport_write(self->inner, bytes);
    spend(self, TO_GUEST, bytes.size);
}

static void flow_set_reading(Transport *transport, bool reading)
{
    Flow *self = (Flow *)transport;
    self->reading = reading;
    update_reading(self);
}

static void flow_shutdown(Transport *transport)
{
    Flow *self = (Flow *)transport;
    if (self->inner)
        transport_shutdown(self->inner);
}

static void flow_close(Transport *transport, bool flush)
{
    g_autofree Flow *self = (Flow *)transport;
    if (self->inner) {
        /* Until now its end would have been a reset, so that a crash never looks like an end. */
        setsockopt(self->fd, SOL_SOCKET, SO_LINGER, &(struct linger){0}, sizeof(struct linger));
        self->inner->ops->close(self->inner, flush);
    }
    for (Direction direction = 0; direction < DIRECTION_COUNT; direction++)
        timer_free(self->releases[direction]);
    deferred_cancel(&self->revocation);
    policy_unwatch(&self->watcher);
    quota_return_connection();
}

Transport *flow_new(int fd, const Permit *permit)
{
    static const TransportOps ops = {flow_write, flow_congested, flow_set_reading, flow_shutdown,
                                     flow_close};
    static const TransportHandler handler = {on_received, on_drained, on_ended, on_hung_up};
    Flow *self = g_new(Flow, 1);
    *self = (Flow){
        .transport.ops = &ops,
        .inner = socket_transport_new(fd),
        .fd = fd,
        .watcher = {on_policy_changed, self},
        .permitted_for_good = !permit,
        .releases = {[FROM_GUEST] = timer_new(release_reading, self),
                     [TO_GUEST] = timer_new(release_writing, self)},
        .revocation = {report_revocation, self},
    };
    if (permit)
        self->permit = *permit;
    transport_start(self->inner, &handler, self);
    policy_watch(&self->watcher);
    return &self->transport;
}
