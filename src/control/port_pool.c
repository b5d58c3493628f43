#include "control/port_pool.h"

#include "base/loop.h"
#include "base/tls.h"
#include "control/port_transport.h"

#define MAX_IDLE 256
#define MAX_IDLE_PER_PORT 16
/* Common servers close an idle connection after 2 s or more. Leaving first avoids that race. */
#define IDLE_MS 1500

typedef struct {
    Route *route;
    unsigned port;
    HttpClient *client;
    int64_t expires_ms;
} Idle;

static struct {
    GQueue idle; /* the newest first */
    Timer *expiry;
    SSL_CTX *tls;
} pool;

static int64_t monotonic_ms(void)
{
    return g_get_monotonic_time() / 1000;
}

static bool leads_to(const Idle *idle, const Route *route, unsigned port)
{
    return idle->port == port && execution_equal(&idle->route->execution, &route->execution) &&
           route_port_protocol(idle->route, port) == route_port_protocol(route, port);
}

static HttpClient *remove_idle(GList *link)
{
    g_autofree Idle *idle = link->data;
    g_queue_delete_link(&pool.idle, link);
    route_unref(idle->route);
    return idle->client;
}

static void expire(void *unused)
{
    while (pool.idle.tail) {
        const Idle *oldest = pool.idle.tail->data;
        int64_t left_ms = oldest->expires_ms - monotonic_ms();
        if (left_ms > 0 && pool.idle.length <= MAX_IDLE) {
            timer_start(pool.expiry, (uint64_t)left_ms);
            return;
        }
        http_client_free(remove_idle(pool.idle.tail));
    }
}

bool port_pool_start(GError **error)
{
    pool.expiry = timer_new(expire, NULL);
    pool.tls = tls_unverified_context(error);
    return pool.tls;
}

HttpClient *port_pool_dial(Route *route, unsigned port)
{
    Transport *transport = port_transport_dial(route, port);
    if (route_port_protocol(route, port) == PROTOCOL_HTTPS)
        transport = tls_transport_connect(transport, pool.tls, "localhost");
    return http_client_new(transport);
}

HttpClient *port_pool_take(const Route *route, unsigned port)
{
    for (GList *link = pool.idle.head; link; link = link->next) {
        const Idle *idle = link->data;
        if (leads_to(idle, route, port) && http_client_ready(idle->client))
            return remove_idle(link);
    }
    return NULL;
}

void port_pool_give(Route *route, unsigned port, HttpClient *client)
{
    unsigned kept = 0;
    for (const GList *link = pool.idle.head; link; link = link->next)
        kept += leads_to(link->data, route, port);
    if (kept >= MAX_IDLE_PER_PORT || !http_client_ready(client)) {
        http_client_free(client);
        return;
    }
    Idle *idle = g_new(Idle, 1);
    *idle = (Idle){route_ref(route), port, client, monotonic_ms() + IDLE_MS};
    g_queue_push_head(&pool.idle, idle);
    expire(NULL);
}
