/*
 * The kernel has accepted the connection, whatever its address. Its first bytes are peeked at for a
 * name; then it is reset, relayed, or handed to intercept/.
 *
 * In some protocols the server speaks first. So if the guest stays silent, its address is dialled
 * early, as far as the policy allows that. Whoever then speaks first settles it: no byte of the
 * guest's goes to a silent server without being judged, however late it comes.
 */
#include "gateway/connection.h"

#include <errno.h>

#include "base/error.h"
#include "base/fd.h"
#include "gateway/dial.h"
#include "gateway/dns.h"
#include "gateway/flow.h"
#include "gateway/intercept/intercept.h"
#include "gateway/names.h"
#include "gateway/policy.h"
#include "gateway/quota.h"
#include "gateway/relay.h"
#include "gateway/sniff.h"

#define EARLY_DIAL_MS 100
#define EARLY_DIAL_ON_WEB_MS 3000
/* For the rest of what has begun like a request line, and of what is surely TLS or HTTP. */
#define REST_OF_TEXT_MS 500
#define REST_OF_HEAD_MS 30000
/* For a name, where nothing is allowed without one. */
#define FIRST_BYTES_MS 10000

#define RULE_UNREADABLE "its server name is malformed"
#define RULE_NOT_WEB "on ports 80 and 443 a name allows only TLS, HTTP and SSH"
#define RULE_UNRESOLVED "the name does not resolve"

typedef struct {
    int fd;
    Destination dialled; /* by the guest */
    Permit permit;

    Watch *watch; /* until the guest has spoken */
    Timer *timer;
    size_t peeked;
    bool waited_for_name;
    Sniffed sniffed;

    Lookup *lookup;
    Dial *dial;
    Destination early;   /* of the early dial, which was audited */
    Transport *upstream; /* dialled early, and silent so far */
    PolicyWatcher watcher;
} Connection;

static bool has_spoken(const Connection *self)
{
    return !self->watch;
}

static void drop_upstream(Connection *self)
{
    g_clear_pointer(&self->dial, dial_cancel);
    g_clear_pointer(&self->upstream, transport_close);
}

/* Resets the guest's end, unless that was handed on. */
static void connection_free(Connection *self)
{
    g_clear_pointer(&self->watch, watch_free);
    g_clear_pointer(&self->lookup, lookup_cancel);
    drop_upstream(self);
    timer_free(self->timer);
    policy_unwatch(&self->watcher);
    if (self->fd >= 0)
        quota_return_connection();
    fd_clear(&self->fd);
    g_free(self);
}

static void refuse(Connection *self, const char *rule)
{
    permit_audit(&self->permit, (Verdict){.rule = rule});
    connection_free(self);
}

static bool on_web_port(const Connection *self)
{
    return self->dialled.port == 80 || self->dialled.port == 443;
}

/* Otherwise the address alone decides, and nothing needs to wait for a name. */
static bool names_matter(const Connection *self)
{
    const EgressPolicy *policy = policy_current();
    return egress_has_names(policy) || egress_has_requests(policy) || policy->intercepted.size ||
           policy_uses_proxy(&self->dialled) || names_is_stand_in(self->dialled.address);
}

static void wake_beyond(Connection *self, size_t size)
{
    setsockopt(self->fd, SOL_SOCKET, SO_RCVLOWAT, &(int){(int)size + 1}, sizeof(int));
}

static Transport *take_guest(Connection *self)
{
    g_clear_pointer(&self->watch, watch_free);
    wake_beyond(self, 0);
    return flow_new(g_steal_fd(&self->fd), &self->permit);
}

static void relay(Connection *self)
{
    relay_start(take_guest(self), g_steal_pointer(&self->upstream));
    connection_free(self);
}

static void on_server_spoke(Bytes bytes, void *data)
{
    Connection *self = data;
    Transport *upstream = self->upstream;
    relay(self);
    upstream->handler->received(bytes, upstream->data);
}

static void on_server_ended(const GError *error, void *data)
{
    Connection *self = data;
    Transport *upstream = self->upstream;
    relay(self);
    upstream->handler->ended(error, upstream->data);
}

static void on_dialed(Transport *upstream, Ip address, const GError *error, void *data)
{
    static const TransportHandler handler = {on_server_spoke, .ended = on_server_ended};
    Connection *self = data;
    self->dial = NULL;
    self->upstream = upstream;
    self->permit.destination.address = self->early.address = address;
    /* A reset alone would not tell a proxy's refusal from a closed port. */
    if (error_status(error) == STATUS_FORBIDDEN ||
        (error && policy_uses_proxy(&self->permit.destination)))
        refuse(self, error->message);
    else if (error)
        connection_free(self);
    else if (!has_spoken(self))
        transport_start(upstream, &handler, self);
    else if (!self->lookup)
        relay(self);
}

static bool same_destination(const Destination *a, const Destination *b)
{
    return ip_equal(a->address, b->address) && g_str_equal(a->host, b->host);
}

static void carry(Connection *self)
{
    const Destination *destination = &self->permit.destination;
    if (self->permit.inspected) {
        InterceptKind secure = *self->sniffed.name ? INTERCEPT_TLS : INTERCEPT_TLS_TO_ADDRESS;
        intercept_serve(take_guest(self), destination,
                        self->permit.tls ? secure : INTERCEPT_CLEARTEXT);
        connection_free(self);
        return;
    }
    /* A proxy is told the name, so an early dial under another is of no use. */
    if (!ip_equal(self->early.address, destination->address) ||
        (policy_uses_proxy(destination) && !same_destination(&self->early, destination)))
        drop_upstream(self);
    if (self->upstream)
        relay(self);
    else if (!self->dial)
        self->dial = dial_start(destination, self->permit.protocol, on_dialed, self);
}

static void judge(Connection *self)
{
    Verdict verdict = permit_issue(&self->permit);
    bool opaque = has_spoken(self) && self->sniffed.kind == SNIFFED_OTHER;
    /* A lenient web server might find a request for another of its sites in it. */
    if (verdict.allow && verdict.by_name && opaque && on_web_port(self))
        verdict = (Verdict){.rule = RULE_NOT_WEB};
    if (!verdict.allow) {
        refuse(self, verdict.rule);
        return;
    }
    if (!same_destination(&self->early, &self->permit.destination))
        permit_audit(&self->permit, verdict);
    policy_unwatch(&self->watcher);
    policy_watch(&self->watcher);
    if (!has_spoken(self))
        self->early = self->permit.destination;
    carry(self);
}

/* The guest's own choice if the name has that address, or else the first that is allowed. */
static Ip choose_address(const Permit *permit, const Addresses *addresses)
{
    Destination candidate = permit->destination;
    for (size_t i = 0; i < addresses->count; i++)
        if (ip_equal(addresses->items[i], candidate.address))
            return candidate.address;
    for (size_t i = 0; i < addresses->count; i++) {
        candidate.address = addresses->items[i];
        if (policy_judge(&candidate, permit->protocol).allow)
            return candidate.address;
    }
    return addresses->items[0];
}

static void on_looked_up(LookupResult result, const Addresses *addresses, void *data)
{
    Connection *self = data;
    self->lookup = NULL;
    if (result != LOOKUP_FOUND) {
        refuse(self, RULE_UNRESOLVED);
        return;
    }
    self->permit.destination.address = choose_address(&self->permit, addresses);
    judge(self);
}

/* Where the name counts, the address must be the name's, whatever the guest dialled. */
static void resolve_and_judge(Connection *self)
{
    const EgressPolicy *policy = policy_current();
    const Destination *destination = &self->permit.destination;
    Verdict verdict = egress_judge_connection(policy, destination, self->permit.protocol);
    bool stand_in = names_is_stand_in(destination->address);
    bool counts =
        verdict.by_name ||
        (self->permit.tls
             ? egress_intercepts(policy, destination->host, destination->port)
             : self->permit.protocol == EGRESS_HTTP && policy_uses_http_proxy(destination));
    if (!*destination->host || !(stand_in || (verdict.allow && counts))) {
        judge(self);
        return;
    }
    /* The query itself would carry the guest's words out. */
    Verdict of_name = egress_judge_name(policy, destination->host);
    if (of_name.allow)
        self->lookup = names_look_up(destination->host, LOOKUP_CACHED, on_looked_up, self);
    else
        refuse(self, of_name.rule);
}

/* From here on the server cannot settle it. */
static void stop_waiting(Connection *self)
{
    g_clear_pointer(&self->watch, watch_free);
    g_clear_pointer(&self->lookup, lookup_cancel);
    timer_stop(self->timer);
    policy_unwatch(&self->watcher);
    if (self->upstream)
        transport_set_reading(self->upstream, false);
}

static void on_guest_spoke(Connection *self)
{
    const Sniffed *sniffed = &self->sniffed;
    stop_waiting(self);
    bool tls = sniffed->kind == SNIFFED_TLS;
    self->permit = (Permit){self->dialled,
                            tls || sniffed->kind == SNIFFED_HTTP ? EGRESS_HTTP : EGRESS_TCP, tls};
    Destination *destination = &self->permit.destination;
    if (sniffed->unreadable) {
        /* It goes by its address alone, unless that could get around a rule with a name. */
        if (egress_has_names(policy_current()) && !policy_current()->deny_by_default) {
            refuse(self, RULE_UNREADABLE);
            return;
        }
    } else if (*sniffed->name) {
        g_strlcpy(destination->host, sniffed->name, HOST_SIZE);
    } else if (!sniffed->by_address) {
        names_recall(destination, self->permit.protocol);
    }
    resolve_and_judge(self);
}

static void on_guest_readable(int events, void *data)
{
    static uint8_t memory[SNIFF_MAX_SIZE];
    Connection *self = data;
    ssize_t size = recv(self->fd, memory, sizeof memory, MSG_PEEK);
    if (size < 0) {
        if (errno != EAGAIN)
            connection_free(self);
        return;
    }
    bool is_all = (size_t)size == self->peeked || (size_t)size == sizeof memory;
    self->peeked = (size_t)size;
    self->sniffed = sniff(BYTES(memory, self->peeked));
    if (is_all || !self->sniffed.partial || !names_matter(self)) {
        on_guest_spoke(self);
        return;
    }
    wake_beyond(self, self->peeked);
    bool surely_web = self->sniffed.kind != SNIFFED_OTHER || on_web_port(self);
    timer_start(self->timer, surely_web ? REST_OF_HEAD_MS : REST_OF_TEXT_MS);
}

static void on_silence(void *data)
{
    Connection *self = data;
    if (self->peeked > 0) {
        on_guest_spoke(self);
        return;
    }
    self->permit = (Permit){self->dialled, EGRESS_TCP};
    names_recall(&self->permit.destination, EGRESS_TCP);
    bool hopeless = !policy_judge(&self->permit.destination, EGRESS_TCP).allow;
    if (hopeless && names_matter(self) && !self->waited_for_name) {
        self->waited_for_name = true;
        timer_start(self->timer, FIRST_BYTES_MS);
    } else {
        resolve_and_judge(self);
    }
}

static void on_policy_changed(void *data)
{
    Connection *self = data;
    if (!permit_holds(&self->permit))
        connection_free(self);
}

void connection_accept(int fd, void *unused)
{
    auto_fd int guest = fd;
    struct sockaddr_in address = {0};
    if (getsockname(guest, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return;
    Destination dialled = permit_destination(address);
    if (!quota_take_connection(&dialled, EGRESS_TCP))
        return;
    if (dns_takes(address)) {
        dns_serve_stream(flow_new(g_steal_fd(&guest), NULL));
        return;
    }

    Connection *self = g_new(Connection, 1);
    *self = (Connection){
        .fd = g_steal_fd(&guest),
        .dialled = dialled,
        .watch = watch_new(fd, UV_READABLE, on_guest_readable, self),
        .timer = timer_new(on_silence, self),
        .watcher = {on_policy_changed, self},
    };
    timer_start(self->timer, !names_matter(self) ? 0
                             : on_web_port(self) ? EARLY_DIAL_ON_WEB_MS
                                                 : EARLY_DIAL_MS);
}
