/*
 * The way is planned backwards from the destination: the sandbox's proxy goes before it, and the
 * operator's before that. What is then first is connected to, and each proxy is asked for the next.
 */
#include "gateway/dial.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/socket.h"
#include "gateway/handshake.h"
#include "gateway/names.h"
#include "gateway/policy.h"

#define LAST_ATTEMPT_MS 30000
#define ATTEMPT_MS 3000 /* while there are other addresses to try */
#define KEEPALIVE_SECONDS 120

struct Dial {
    Destination destination;
    EgressProtocol protocol;
    Dialed dialed;
    void *data;

    Destination first; /* of the way so far; its name is left out unless it is to be used */
    Addresses addresses;
    size_t tried;
    Handshake handshakes[2]; /* the last one comes first */
    size_t handshakes_left;

    Lookup *lookup;
    int fd;
    Watch *watch;
    Timer *timer;
    Deferred start;
};

static void hang_up(Dial *dial)
{
    g_clear_pointer(&dial->watch, watch_free);
    fd_clear(&dial->fd);
}

void dial_cancel(Dial *dial)
{
    hang_up(dial);
    g_clear_pointer(&dial->lookup, lookup_cancel);
    for (size_t i = 0; i < G_N_ELEMENTS(dial->handshakes); i++)
        handshake_clear(&dial->handshakes[i]);
    timer_free(dial->timer);
    deferred_cancel(&dial->start);
    g_free(dial);
}

static void finish(Dial *dial, Transport *upstream, const GError *error)
{
    Dialed dialed = dial->dialed;
    void *data = dial->data;
    Ip address = dial->destination.address;
    dial_cancel(dial);
    dialed(upstream, address, error, data);
}

static void give_up(Dial *dial, Status status, const char *reason)
{
    g_autoptr(GError) error = NULL;
    fail(&error, status, "%s", reason);
    finish(dial, NULL, error);
}

static void give_up_on_errno(Dial *dial, int number)
{
    g_autofree char *reason = g_strdup_printf(
        "cannot connect%s: %s", dial->handshakes_left ? " to the proxy" : "", g_strerror(number));
    give_up(dial, number == ETIMEDOUT ? STATUS_TIMEOUT : STATUS_UNAVAILABLE, reason);
}

static bool is_denied(Dial *dial)
{
    Verdict verdict = policy_judge(&dial->destination, dial->protocol);
    if (verdict.allow)
        return false;
    g_autofree char *reason = g_strdup_printf("denied by the network policy: %s", verdict.rule);
    give_up(dial, STATUS_FORBIDDEN, reason);
    return true;
}

static void succeed(Dial *dial)
{
    /* The policy may have changed meanwhile. */
    if (is_denied(dial))
        return;
    setsockopt(dial->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(dial->fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    g_clear_pointer(&dial->watch, watch_free);
    finish(dial, socket_transport_new(g_steal_fd(&dial->fd)), NULL);
}

/* Goes as far as it can without waiting. A request is so small that the socket takes it whole. */
static bool shake_hands(Handshake *handshake, int fd, GError **error)
{
    while (handshake->wanted > 0) {
        if (!fd_write_all(fd, buffer_bytes(&handshake->output), error))
            return fail_context(error, "the proxy");
        buffer_clear(&handshake->output);

        ssize_t size =
            recv(fd, buffer_reserve(&handshake->input, handshake->wanted), handshake->wanted, 0);
        if (size <= 0)
            return (size < 0 && errno == EAGAIN) ||
                   fail(error, STATUS_UNAVAILABLE, "the proxy has closed the connection");
        buffer_commit(&handshake->input, (size_t)size);
        handshake->wanted -= (size_t)size;
        if (handshake->wanted == 0 && !handshake->step(handshake, error))
            return false;
    }
    return true;
}

static void pass_proxies(int events, void *data)
{
    Dial *dial = data;
    for (; dial->handshakes_left > 0; dial->handshakes_left--) {
        Handshake *handshake = &dial->handshakes[dial->handshakes_left - 1];
        g_autoptr(GError) error = NULL;
        if (!shake_hands(handshake, dial->fd, &error)) {
            finish(dial, NULL, error);
            return;
        }
        if (handshake->wanted > 0)
            return;
    }
    succeed(dial);
}

static void connect_next(Dial *dial, int last_error);

static void on_connected(int events, void *data)
{
    Dial *dial = data;
    int number = 0;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){sizeof number});
    if (number != 0) {
        connect_next(dial, number);
        return;
    }
    if (dial->handshakes_left == 0)
        dial->destination.address = dial->addresses.items[dial->tried - 1];
    dial->tried = dial->addresses.count;
    if (dial->handshakes_left > 0) {
        watch_free(dial->watch);
        dial->watch = watch_new(dial->fd, UV_READABLE, pass_proxies, dial);
        timer_start(dial->timer, LAST_ATTEMPT_MS);
    }
    pass_proxies(0, dial);
}

static void connect_next(Dial *dial, int last_error)
{
    while (dial->tried < dial->addresses.count) {
        Ip ip = dial->addresses.items[dial->tried++];
        SocketAddress address;
        socklen_t size = ip_to_socket(ip, dial->first.port, &address);
        if (names_is_stand_in(ip))
            continue;
        hang_up(dial);
        dial->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (dial->fd >= 0 && (connect(dial->fd, &address.any, size) == 0 || errno == EINPROGRESS)) {
            dial->watch = watch_new(dial->fd, UV_WRITABLE, on_connected, dial);
            timer_start(dial->timer,
                        dial->tried < dial->addresses.count ? ATTEMPT_MS : LAST_ATTEMPT_MS);
            return;
        }
        last_error = errno;
    }
    give_up_on_errno(dial, last_error);
}

static void on_timeout(void *dial)
{
    connect_next(dial, ETIMEDOUT);
}

/* Puts the proxy first, and looks it up. */
static void go_through(Dial *dial, const char *url, LookupFlags flags, LookedUp looked_up)
{
    Handshake *handshake = &dial->handshakes[dial->handshakes_left++];
    g_autoptr(GError) error = NULL;
    if (!proxy_parse(url, &handshake->proxy, &error)) {
        finish(dial, NULL, error);
        return;
    }
    IpText address = ip_text(dial->first.address);
    g_strlcpy(handshake->host, *dial->first.host ? dial->first.host : address.text, HOST_SIZE);
    handshake->port = dial->first.port;
    if (!dial->first.forwarded)
        handshake_begin(handshake);

    dial->first = (Destination){.port = handshake->proxy.port};
    g_strlcpy(dial->first.host, handshake->proxy.host, HOST_SIZE);
    dial->lookup = names_look_up(handshake->proxy.host, flags | LOOKUP_CACHED, looked_up, dial);
}

static void on_operators_proxy_found(LookupResult result, const Addresses *addresses, void *data)
{
    Dial *dial = data;
    dial->lookup = NULL;
    dial->addresses = *addresses;
    if (result == LOOKUP_FOUND)
        connect_next(dial, 0);
    else
        give_up(dial, STATUS_UNAVAILABLE, "cannot resolve the name of the operator's proxy");
}

static void leave_host(Dial *dial)
{
    if (policy_uses_operators_proxy(&dial->first))
        go_through(dial, policy_settings()->proxy, LOOKUP_OF_OPERATORS, on_operators_proxy_found);
    else
        connect_next(dial, EHOSTUNREACH);
}

static void on_own_proxy_found(LookupResult result, const Addresses *addresses, void *data)
{
    Dial *dial = data;
    dial->lookup = NULL;
    dial->addresses.count = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        dial->first.address = addresses->items[i];
        if (policy_reaches(&dial->first))
            dial->addresses.items[dial->addresses.count++] = addresses->items[i];
    }
    dial->first.address = dial->addresses.items[0];
    if (result != LOOKUP_FOUND)
        give_up(dial, STATUS_UNAVAILABLE, "cannot resolve the name of the sandbox's proxy");
    else if (dial->addresses.count == 0)
        give_up(dial, STATUS_FORBIDDEN, "the sandbox's proxy has a " RULE_PRIVATE);
    else
        leave_host(dial);
}

static void add_other_addresses(Dial *dial)
{
    Addresses all = names_current(dial->destination.host);
    Destination other = dial->destination;
    for (size_t i = 0; i < all.count && dial->addresses.count < MAX_ADDRESSES; i++) {
        other.address = all.items[i];
        if (!ip_equal(other.address, dial->destination.address) &&
            policy_judge(&other, dial->protocol).allow)
            dial->addresses.items[dial->addresses.count++] = other.address;
    }
}

static void start(void *data)
{
    Dial *dial = data;
    if (is_denied(dial))
        return;
    if (names_vouch(&dial->destination))
        add_other_addresses(dial);
    else
        *dial->first.host = '\0';

    if (*policy_current()->proxy)
        go_through(dial, policy_current()->proxy, LOOKUP_OF_OWN, on_own_proxy_found);
    else
        leave_host(dial);
}

Dial *dial_start(const Destination *destination, EgressProtocol protocol, Dialed dialed, void *data)
{
    Dial *dial = g_new(Dial, 1);
    *dial = (Dial){*destination,
                   protocol,
                   dialed,
                   data,
                   .first = *destination,
                   .addresses = {{destination->address}, 1},
                   .fd = -1,
                   .timer = timer_new(on_timeout, dial),
                   .start = {start, dial}};
    deferred_schedule(&dial->start);
    return dial;
}
