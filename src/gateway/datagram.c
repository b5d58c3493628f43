#include "gateway/datagram.h"

#include <errno.h>
#include <netinet/ip.h>
#include <unistd.h>

#include "base/fd.h"
#include "gateway/dns.h"
#include "gateway/names.h"
#include "gateway/permit.h"
#include "gateway/policy.h"
#include "gateway/quota.h"

#define IDLE_MS 60000
#define DATAGRAMS_A_TURN 64
#define QUIC_PORT 443
/* So that a burst of one-off exchanges leaves room for TCP. */
#define SHARE_OF_CONNECTIONS 4

#define RULE_PROXY "UDP cannot pass a proxy"
#define RULE_QUIC "QUIC hides its server's name"

typedef struct {
    uint64_t key;
    Ends ends;
    Permit permit;
    int fd;
    Watch *watch;
    Timer *idle;
    PolicyWatcher watcher;
    GList use;
} Session;

static GHashTable *sessions;
static GQueue by_last_use;
static uint8_t memory[IP_MAXPACKET];

static uint64_t key_of(const Ends *ends)
{
    return (uint64_t)ends->remote.sin_addr.s_addr << 32 | (uint32_t)ends->remote.sin_port << 16 |
           ends->guest_port;
}

static void session_free(void *data)
{
    g_autofree Session *session = data;
    g_hash_table_remove(sessions, &session->key);
    g_queue_unlink(&by_last_use, &session->use);
    policy_unwatch(&session->watcher);
    timer_free(session->idle);
    watch_free(session->watch);
    close(session->fd);
    quota_return_connection();
}

/* Beyond the bandwidth a datagram is dropped. */
static bool may_pass(Session *session, Direction direction, size_t size)
{
    timer_start(session->idle, IDLE_MS);
    g_queue_unlink(&by_last_use, &session->use);
    g_queue_push_tail_link(&by_last_use, &session->use);
    if (quota_spend(direction, 0) > 0)
        return false;
    quota_spend(direction, size);
    return true;
}

static void on_reply(int events, void *data)
{
    Session *session = data;
    for (int i = 0; i < DATAGRAMS_A_TURN; i++) {
        ssize_t size = recv(session->fd, memory, sizeof memory, 0);
        if (size < 0 && errno == EAGAIN)
            break;
        if (size < 0 && errno != EMSGSIZE)
            packet_refuse(&session->ends);
        else if (size >= 0 && may_pass(session, TO_GUEST, (size_t)size))
            packet_send_datagram(&session->ends, BYTES(memory, (size_t)size));
    }
    /* An error has stopped the watch. */
    watch_set(session->watch, UV_READABLE);
}

/* The guest's next datagram is judged afresh. */
static void on_policy_changed(void *data)
{
    Session *session = data;
    if (!permit_holds(&session->permit) || dns_takes(session->ends.remote))
        session_free(session);
}

static bool is_allowed(Permit *permit)
{
    Destination *destination = &permit->destination;
    names_recall(destination, EGRESS_UDP);
    Addresses real = names_current(destination->host);
    if (names_is_stand_in(destination->address) && real.count > 0)
        destination->address = real.items[0];

    /* With `tls`, the permit ends once its host is intercepted. Clients then fall back on TCP. */
    permit->tls = destination->port == QUIC_PORT;
    Verdict verdict = permit_issue(permit);
    if (verdict.allow && policy_uses_proxy(destination))
        verdict = (Verdict){.rule = RULE_PROXY};
    else if (verdict.allow && permit->tls && (verdict.by_name || verdict.inspect))
        verdict = (Verdict){.rule = RULE_QUIC};
    permit_audit(permit, verdict);
    return verdict.allow && !names_is_stand_in(destination->address);
}

static Session *session_new(const Ends *ends)
{
    Permit permit = {permit_destination(ends->remote), EGRESS_UDP};
    if (!is_allowed(&permit))
        return NULL;
    if (by_last_use.length > policy_max_connections() / SHARE_OF_CONNECTIONS)
        session_free(by_last_use.head->data);

    SocketAddress address;
    socklen_t size = ip_to_socket(permit.destination.address, permit.destination.port, &address);
    auto_fd int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, &address.any, size) < 0 ||
        !quota_take_connection(&permit.destination, EGRESS_UDP))
        return NULL;

    Session *session = g_new(Session, 1);
    *session = (Session){key_of(ends),
                         *ends,
                         permit,
                         g_steal_fd(&fd),
                         .idle = timer_new(session_free, session),
                         .watcher = {on_policy_changed, session},
                         .use = {session}};
    session->watch = watch_new(session->fd, UV_READABLE, on_reply, session);
    g_hash_table_insert(sessions, &session->key, session);
    g_queue_push_tail_link(&by_last_use, &session->use);
    policy_watch(&session->watcher);
    return session;
}

static void pass_on(const Ends *ends, Bytes payload)
{
    Session *session = g_hash_table_lookup(sessions, &(uint64_t){key_of(ends)});
    if (!session)
        session = session_new(ends);
    if (session && !may_pass(session, FROM_GUEST, payload.size))
        return;
    if (!session || (send(session->fd, payload.data, payload.size, 0) < 0 && errno == ECONNREFUSED))
        packet_refuse(ends);
}

static void on_guest_datagrams(int events, void *data)
{
    for (int i = 0; i < DATAGRAMS_A_TURN; i++) {
        struct sockaddr_in guest;
        _Alignas(struct cmsghdr) uint8_t control[CMSG_SPACE(sizeof(struct sockaddr_in))];
        struct msghdr message = {&guest, sizeof guest, &(struct iovec){memory, sizeof memory},
                                 1,      control,      sizeof control};
        ssize_t size = recvmsg(GPOINTER_TO_INT(data), &message, 0);
        if (size < 0 || !CMSG_FIRSTHDR(&message))
            return;

        Ends ends = {.guest_port = guest.sin_port};
        memcpy(&ends.remote, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof ends.remote);
        if (dns_takes(ends.remote))
            dns_serve_datagram(&ends, BYTES(memory, (size_t)size));
        else
            pass_on(&ends, BYTES(memory, (size_t)size));
    }
}

void datagram_start(int fd)
{
    sessions = g_hash_table_new(g_int64_hash, g_int64_equal);
    watch_new(fd, UV_READABLE, on_guest_datagrams, GINT_TO_POINTER(fd));
}
