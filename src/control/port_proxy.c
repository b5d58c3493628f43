/* Nothing times out here, since a long poll is a fair use of a port. */
#include "control/port_proxy.h"

#include "base/error.h"
#include "control/e2b/error.h"
#include "control/port_headers.h"
#include "control/port_pool.h"
#include "control/token.h"
#include "http/relay.h"
#include "http/server.h"

typedef struct {
    HttpRelay relay;
    PortAddress address;
    Route *route; /* NULL while it is looked up */
    HttpClient *connection;
    bool reused; /* the connection has carried a request before */
} Proxy;

static void send_request(Proxy *proxy, HttpClient *kept);

static void proxy_free(Proxy *proxy)
{
    http_relay_clear(&proxy->relay);
    if (proxy->connection)
        port_pool_give(proxy->route, proxy->address.port, proxy->connection);
    g_clear_pointer(&proxy->route, route_unref);
    g_free(proxy);
}

static void refuse(Proxy *proxy, const GError *error)
{
    HttpExchange *client = g_steal_pointer(&proxy->relay.client);
    Status status = error_status(error);

    if (status == STATUS_NO_SANDBOX)
        e2b_refuse_missing_sandbox(client, proxy->address.sandbox);
    else if (!proxy->connection)
        e2b_refuse(client, e2b_http_status(status), "%s", error->message);
    else if (status == STATUS_UNAVAILABLE)
        e2b_refuse_closed_port(client, &proxy->address);
    else
        e2b_refuse(client, 502, "port %u gave no answer: %s", proxy->address.port, error->message);
    proxy_free(proxy);
}

static void on_response(HttpRelay *relay, const HttpHead *response)
{
    const Proxy *proxy = (Proxy *)relay;
    g_auto(HttpDraft) draft = port_head_for_client(response, &proxy->address);
    http_send_head(relay->client, &draft.head);
}

static void on_unanswered(HttpRelay *relay, const GError *error)
{
    Proxy *proxy = (Proxy *)relay;
    if (proxy->reused && http_safe_to_repeat(http_incoming(relay->client))) {
        http_client_free(proxy->connection);
        send_request(proxy, NULL);
    } else {
        refuse(proxy, error);
    }
}

static void on_over(HttpRelay *relay, const GError *error)
{
    Proxy *proxy = (Proxy *)relay;
    if (proxy->route)
        proxy_free(proxy);
    else /* the lookup cannot be called off, and frees the rest */
        http_relay_clear(relay);
}

static void send_request(Proxy *proxy, HttpClient *kept)
{
    const HttpExchange *client = proxy->relay.client;
    g_auto(HttpDraft) draft = port_head_for_guest(http_incoming(client), &proxy->address,
                                                  &proxy->route->ingress, http_over_tls(client));
    proxy->reused = kept;
    proxy->connection = kept ? kept : port_pool_dial(proxy->route, proxy->address.port);
    http_relay_send(&proxy->relay, proxy->connection, &draft.head);
}

static bool check_traffic_token(const Route *route, const HttpHead *request, GError **error)
{
    const char *token = http_header(request, TRAFFIC_TOKEN_HEADER);
    if (route->ingress.public_traffic ||
        token_matches(TOKEN_TRAFFIC, route->execution.sandbox, token))
        return true;
    return fail(error, STATUS_FORBIDDEN,
                "the sandbox's ports are not public, and the header %s is %s", TRAFFIC_TOKEN_HEADER,
                token ? "wrong" : "missing");
}

static bool check_access_token(const PortAddress *address, const HttpHead *request, GError **error)
{
    return !e2b_port_needs_token(request, address->port) ||
           token_matches(TOKEN_ACCESS, address->sandbox, http_header(request, "x-access-token")) ||
           fail(error, STATUS_UNAUTHENTICATED,
                "port %u is the code interpreter's, and X-Access-Token is missing or wrong",
                address->port);
}

static void on_route(Route *route, const GError *route_error, void *data)
{
    Proxy *proxy = data;
    g_autoptr(GError) error = NULL;

    if (!proxy->relay.client) {
        proxy_free(proxy);
    } else if (!route || !check_traffic_token(route, http_incoming(proxy->relay.client), &error) ||
               !check_access_token(&proxy->address, http_incoming(proxy->relay.client), &error)) {
        refuse(proxy, route ? error : route_error);
    } else {
        proxy->route = route_ref(route);
        send_request(proxy, port_pool_take(route, proxy->address.port));
    }
}

void port_proxy_serve(HttpExchange *exchange, const PortAddress *address)
{
    static const HttpRelayHandler handler = {on_response, on_unanswered, on_over};

    Proxy *proxy = g_new(Proxy, 1);
    *proxy = (Proxy){.address = *address};
    http_relay_init(&proxy->relay, exchange, &handler);
    route_resolve(proxy->address.sandbox, on_route, proxy);
}
