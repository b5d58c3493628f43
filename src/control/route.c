#include "control/route.h"

#include "base/error.h"
#include "control/control.h"
#include "control/lifecycle.h"

#define ROUTE_LIFETIME_MS 60000
#define MAX_ROUTES 65536
/* Half of a capability's life, so that none expires on its way. */
#define RESIGN_AFTER_MS (CAPABILITY_LIFETIME_MS / 2)
#define SIGNED_PER_ROUTE 8

typedef struct {
    Access access;
    int64_t issued_ms;
    Buffer bytes;
} Signed;

typedef struct {
    Route route;
    int64_t expires_ms;
    Signed capabilities[SIGNED_PER_ROUTE];
} CachedRoute;

typedef struct {
    RouteCallback done;
    void *data;
} Waiter;

/* All who want one route share one look-up, and so one worker. */
typedef struct {
    char id[NAME_SIZE];
    bool wake;
    GArray *waiters;
    int64_t expires_ms;
    bool overtaken; /* by a route_update(), so its result is not cached */
    CachedRoute *result;
    GError *error;
} Lookup;

typedef struct {
    char id[NAME_SIZE];
    CachedRoute *route;
} Update;

static GHashTable *routes;
static GHashTable *lookups[2]; /* by whether they wake the sandbox */

static void clear_route(void *data)
{
    CachedRoute *cached = data;
    for (size_t i = 0; i < SIGNED_PER_ROUTE; i++)
        buffer_clear(&cached->capabilities[i].bytes);
}

Route *route_ref(Route *route)
{
    return g_rc_box_acquire(route);
}

void route_unref(Route *route)
{
    g_rc_box_release_full(route, clear_route);
}

static CachedRoute *build_route(const Sandbox *sandbox)
{
    CachedRoute *cached = g_rc_box_new0(CachedRoute);
    Ingress *ingress = &cached->route.ingress;
    cached->route.execution = sandbox->execution;
    cached->expires_ms = now_ms() + ROUTE_LIFETIME_MS;
    ingress->public_traffic = sandbox->public_traffic;
    g_strlcpy(ingress->host_mask, sandbox->host_mask, sizeof ingress->host_mask);
    if (sandbox->https_ports.size > 0)
        memcpy(ingress->https_ports, sandbox->https_ports.data,
               MIN(sandbox->https_ports.size, sizeof ingress->https_ports));
    return cached;
}

static void make_tables(void)
{
    if (routes)
        return;
    routes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)route_unref);
    for (size_t wake = 0; wake < G_N_ELEMENTS(lookups); wake++)
        lookups[wake] = g_hash_table_new(g_str_hash, g_str_equal);
}

static void cache(CachedRoute *cached)
{
    if (g_hash_table_size(routes) == MAX_ROUTES)
        g_hash_table_remove_all(routes);
    g_hash_table_replace(routes, cached->route.execution.sandbox, cached);
}

static void apply_update(void *data)
{
    g_autofree Update *update = data;
    make_tables();
    for (size_t wake = 0; wake < G_N_ELEMENTS(lookups); wake++) {
        Lookup *lookup = g_hash_table_lookup(lookups[wake], update->id);
        if (lookup)
            lookup->overtaken = true;
    }
    if (update->route)
        cache(update->route);
    else
        g_hash_table_remove(routes, update->id);
}

void route_update(const Sandbox *sandbox)
{
    Update *update = g_new0(Update, 1);
    g_strlcpy(update->id, sandbox->execution.sandbox, sizeof update->id);
    if (sandbox->state == STATE_RUNNING)
        update->route = build_route(sandbox);
    loop_post(apply_update, update);
}

static void finish_lookup(void *data)
{
    g_autofree Lookup *lookup = data;
    g_autoptr(GArray) waiters = lookup->waiters;
    g_autoptr(GError) error = lookup->error;
    g_autoptr(Route) route = (Route *)lookup->result;
    g_hash_table_remove(lookups[lookup->wake], lookup->id);

    if (route && !lookup->overtaken) {
        if (lookup->expires_ms)
            lookup->result->expires_ms = lookup->expires_ms;
        cache((CachedRoute *)route_ref(route));
    }
    for (unsigned i = 0; i < waiters->len; i++) {
        Waiter *waiter = &g_array_index(waiters, Waiter, i);
        waiter->done(route, error, waiter->data);
    }
}

static void await_sandbox(void *data)
{
    Lookup *lookup = data;
    g_autoptr(Sandbox) sandbox = lifecycle_await(lookup->id, lookup->wake, &lookup->error);
    if (sandbox)
        lookup->result = build_route(sandbox);
}

static void read_sandbox(void *data)
{
    Lookup *lookup = data;
    g_autoptr(Sandbox) sandbox = lifecycle_get(NULL, lookup->id, &lookup->error);
    /* A node has refused the route if `wake`, so a step may be under way that the record hides. */
    if (sandbox && (lookup->wake || sandbox->state != STATE_RUNNING)) {
        workers_run_in_turn(control.operations, lookup->id, UINT_MAX, await_sandbox, finish_lookup,
                            lookup);
        return;
    }
    if (sandbox)
        lookup->result = build_route(sandbox);
    loop_post(finish_lookup, lookup);
}

static void resolve(const char *id, const Route *stale, RouteCallback done, void *data)
{
    make_tables();
    CachedRoute *cached = g_hash_table_lookup(routes, id);
    bool fresh = cached && now_ms() < cached->expires_ms;
    if (fresh && !(stale && execution_equal(&cached->route.execution, &stale->execution))) {
        g_autoptr(Route) route = route_ref(&cached->route);
        done(route, NULL, data);
        return;
    }

    bool wake = stale != NULL;
    Lookup *lookup = g_hash_table_lookup(lookups[wake], id);
    if (!lookup) {
        lookup = g_new0(Lookup, 1);
        g_strlcpy(lookup->id, id, sizeof lookup->id);
        lookup->wake = wake;
        lookup->waiters = g_array_new(FALSE, FALSE, sizeof(Waiter));
        lookup->expires_ms = fresh ? cached->expires_ms : 0;
        g_hash_table_insert(lookups[wake], lookup->id, lookup);
        workers_run(control.queries, read_sandbox, NULL, lookup);
    }
    g_array_append_vals(lookup->waiters, &(Waiter){done, data}, 1);
    g_hash_table_remove(routes, lookup->id);
}

void route_resolve(const char *sandbox, RouteCallback done, void *data)
{
    if (name_is_valid(sandbox)) {
        resolve(sandbox, NULL, done, data);
        return;
    }
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_NO_SANDBOX, "no sandbox has such an ID");
    done(NULL, error, data);
}

void route_repair(Route *stale, RouteCallback done, void *data)
{
    resolve(stale->execution.sandbox, stale, done, data);
}

Bytes route_capability(Route *route, Access access)
{
    Signed *slots = ((CachedRoute *)route)->capabilities, *slot = slots;
    int64_t now = now_ms();
    for (size_t i = 0; i < SIGNED_PER_ROUTE; i++) {
        if (memcmp(&slots[i].access, &access, sizeof access) == 0 && slots[i].issued_ms <= now &&
            now - slots[i].issued_ms < RESIGN_AFTER_MS)
            return buffer_bytes(&slots[i].bytes);
        if (slots[i].issued_ms < slot->issued_ms)
            slot = &slots[i];
    }
    buffer_clear(&slot->bytes);
    *slot = (Signed){access, now};
    return capability_sign(control.signing_key, &route->execution, access, now, &slot->bytes);
}

PortProtocol route_port_protocol(const Route *route, unsigned port)
{
    for (size_t i = 0; i < MAX_HTTPS_PORTS && route->ingress.https_ports[i]; i++)
        if (route->ingress.https_ports[i] == port)
            return PROTOCOL_HTTPS;
    return PROTOCOL_HTTP;
}

GPtrArray *route_list_running(GError **error)
{
    return store_list_running(error);
}
