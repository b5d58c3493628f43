#include "gateway/intercept/upstream.h"

#include "base/error.h"
#include "base/tls.h"
#include "gateway/dial.h"
#include "gateway/policy.h"

/* Further requests wait for their turn. */
#define MAX_LINES 32
/* In the whole gateway, beyond the first of each Upstream: the connection limit misses those. */
#define MAX_FURTHER_LINES 1024

/* Goes from `dial` to `handshaking`, if there is TLS, to `client`. */
struct UpstreamLine {
    GList link;
    Upstream *upstream;
    Dial *dial;
    Ip address;
    Transport *handshaking;
    HttpClient *client;
    unsigned leases;
    bool shared, used, retired;
};

struct Upstream {
    const Destination *destination;
    const char *name;
    bool tls;
    bool http2; /* until the server has declined it */
    GQueue lines, waiting;
    GError *failure; /* of a line, and not yet reported */
    Deferred turn;
};

static unsigned further_lines;

static void line_free(UpstreamLine *line)
{
    g_queue_unlink(&line->upstream->lines, &line->link);
    further_lines -= line->upstream->lines.length > 0;
    g_clear_pointer(&line->dial, dial_cancel);
    g_clear_pointer(&line->handshaking, transport_abort);
    http_client_free(line->client);
    g_free(line);
}

static void line_fail(const GError *error, void *data)
{
    UpstreamLine *line = data;
    Upstream *upstream = line->upstream;
    g_clear_error(&upstream->failure);
    upstream->failure = g_error_copy(error);
    line_free(line);
    deferred_schedule(&upstream->turn);
}

static void line_open(UpstreamLine *line, Transport *transport, bool http2)
{
    Upstream *upstream = line->upstream;
    line->shared = upstream->http2 = http2;
    line->client =
        http2 ? http_client_new_http2(transport, upstream->tls) : http_client_new(transport);
    deferred_schedule(&upstream->turn);
}

static void on_secured(void *data)
{
    UpstreamLine *line = data;
    Transport *transport = g_steal_pointer(&line->handshaking);
    line_open(line, transport, tls_chose_http2(transport));
}

static void on_dialed(Transport *transport, Ip address, const GError *dial_error, void *data)
{
    static const TransportHandler handler = {.ended = line_fail, .secured = on_secured};
    UpstreamLine *line = data;
    const Upstream *upstream = line->upstream;
    g_autoptr(GError) error = NULL;
    SSL_CTX *context = NULL;

    line->dial = NULL;
    line->address = address;
    if (!transport) {
        line_fail(dial_error, line);
    } else if (!upstream->tls) {
        line_open(line, transport, upstream->http2);
    } else if (!(context = policy_upstream_tls(&error))) {
        transport_abort(transport);
        line_fail(error, line);
    } else {
        line->handshaking =
            tls_transport_connect_http(transport, context, upstream->name, upstream->http2);
        transport_start(line->handshaking, &handler, line);
    }
}

static bool has_room(const Upstream *upstream)
{
    return upstream->lines.length == 0 ||
           (upstream->lines.length < MAX_LINES && further_lines < MAX_FURTHER_LINES);
}

static void line_new(Upstream *upstream)
{
    further_lines += upstream->lines.length > 0;
    UpstreamLine *line = g_new(UpstreamLine, 1);
    *line = (UpstreamLine){{line}, upstream};
    g_queue_push_tail_link(&upstream->lines, &line->link);
    line->dial = dial_start(upstream->destination, EGRESS_HTTP, on_dialed, line);
}

static bool is_usable(const UpstreamLine *line)
{
    return line->client && !line->retired && http_client_ready(line->client);
}

static UpstreamLine *find_free(const Upstream *upstream)
{
    for (GList *link = upstream->lines.head; link; link = link->next) {
        UpstreamLine *line = link->data;
        if (is_usable(line) && (line->shared || line->leases == 0))
            return line;
    }
    return NULL;
}

/* `line` is NULL with an error. */
static void grant_first(Upstream *upstream, UpstreamLine *line, const GError *error)
{
    Lease *lease = g_queue_pop_head_link(&upstream->waiting)->data;
    lease->link.data = NULL;
    if (line) {
        lease->line = line;
        lease->client = line->client;
        lease->address = line->address;
        lease->reused = line->used;
        line->used = true;
        line->leases++;
    }
    lease->granted(error, lease->data);
}

/*
 * Returns how many are being opened. A line that was closed before its first use still goes to a
 * request, which then fails: dialling again might never end.
 */
static unsigned prune(Upstream *upstream)
{
    unsigned opening = 0;
    for (GList *link = upstream->lines.head, *next; link; link = next) {
        UpstreamLine *line = link->data;
        next = link->next;
        if (!line->client)
            opening++;
        else if (!line->used && !line->retired && !is_usable(line) && upstream->waiting.head)
            grant_first(upstream, line, NULL);
        else if (line->leases == 0 && !is_usable(line))
            line_free(line);
    }
    return opening;
}

static void take_turn(void *data)
{
    Upstream *upstream = data;
    g_autoptr(GError) failure = g_steal_pointer(&upstream->failure);
    for (UpstreamLine *line; upstream->waiting.head && (line = find_free(upstream));)
        grant_first(upstream, line, NULL);
    unsigned opening = prune(upstream);

    /* With no line left, the others would each wait as long for the same. */
    unsigned doomed = upstream->lines.length == 0 ? upstream->waiting.length : 1;
    for (; failure && doomed > 0 && upstream->waiting.head; doomed--)
        grant_first(upstream, NULL, failure);

    unsigned wanted = upstream->http2 ? MIN(upstream->waiting.length, 1) : upstream->waiting.length;
    for (; opening < wanted && has_room(upstream); opening++)
        line_new(upstream);
}

Upstream *upstream_new(const Destination *destination, const char *name, bool tls, bool http2)
{
    Upstream *upstream = g_new(Upstream, 1);
    *upstream = (Upstream){destination, name, tls, http2 && !destination->forwarded,
                           .turn = {take_turn, upstream}};
    return upstream;
}

void upstream_free(Upstream *upstream)
{
    while (upstream->lines.head)
        line_free(upstream->lines.head->data);
    deferred_cancel(&upstream->turn);
    g_clear_error(&upstream->failure);
    g_free(upstream);
}

void upstream_retire(Upstream *upstream)
{
    for (GList *link = upstream->lines.head; link; link = link->next)
        ((UpstreamLine *)link->data)->retired = true;
    deferred_schedule(&upstream->turn);
}

void upstream_lease(Upstream *upstream, Lease *lease)
{
    lease->link.data = lease;
    g_queue_push_tail_link(&upstream->waiting, &lease->link);
    deferred_schedule(&upstream->turn);
}

void upstream_end_lease(Upstream *upstream, Lease *lease)
{
    if (lease->link.data)
        g_queue_unlink(&upstream->waiting, &lease->link);
    if (lease->line)
        lease->line->leases--;
    *lease = (Lease){lease->granted, lease->data};
    deferred_schedule(&upstream->turn);
}
