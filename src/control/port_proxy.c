/*
 * Two exchanges, back to back: the client's and the guest's. Each is read only while the other can
 * take more, and whichever fails breaks the other off. Nothing times out here, since a long poll is
 * a fair use of a port.
 */
#include "control/port_proxy.h"

#include "base/error.h"
#include "control/e2b/error.h"
#include "control/port_headers.h"
#include "control/port_pool.h"
#include "control/token.h"
#include "http/server.h"

typedef struct {
    PortAddress address;
    Route *route; /* NULL while it is looked up */
    HttpClient *connection;
    HttpExchange *client, *guest;
    bool reused; /* the connection has carried a request before */
    bool answered, upgraded;
    bool request_ended, response_ended;
} Proxy;

static void send_request(Proxy *proxy, HttpClient *kept);

static void proxy_free(Proxy *proxy)
{
    g_clear_pointer(&proxy->client, http_exchange_release);
    g_clear_pointer(&proxy->guest, http_exchange_release);
    if (proxy->connection)
        port_pool_give(proxy->route, proxy->address.port, proxy->connection);
    g_clear_pointer(&proxy->route, route_unref);
    g_free(proxy);
}

static void refuse(Proxy *proxy, const GError *error)
{
    HttpExchange *client = g_steal_pointer(&proxy->client);
    Status status = error_status(error);

    if (status == STATUS_NO_SANDBOX)
        e2b_refuse_missing_sandbox(client, proxy->address.sandbox);
    else if (!proxy->guest)
        e2b_refuse(client, e2b_http_status(status), "%s", error->message);
    else if (status == STATUS_UNAVAILABLE)
        e2b_refuse_closed_port(client, &proxy->address);
    else
        e2b_refuse(client, 502, "port %u gave no answer: %s", proxy->address.port, error->message);
    proxy_free(proxy);
}

static HttpExchange *other_side(const Proxy *proxy, const HttpExchange *exchange)
{
    return exchange == proxy->client ? proxy->guest : proxy->client;
}

static void on_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    HttpExchange *onward = other_side(data, exchange);
    http_send_body(onward, bytes);
    if (http_congested(onward))
        http_set_reading(exchange, false);
}

static void on_drained(HttpExchange *exchange, void *data)
{
    http_set_reading(other_side(data, exchange), true);
}

static void on_end(HttpExchange *exchange, void *data)
{
    Proxy *proxy = data;
    http_send_end(other_side(proxy, exchange));
    *(exchange == proxy->client ? &proxy->request_ended : &proxy->response_ended) = true;
    /* Once a guest has answered in full, it has no use for the rest of the request. */
    if (proxy->response_ended && (proxy->request_ended || !proxy->upgraded))
        proxy_free(proxy);
}

static void on_response(HttpExchange *exchange, const HttpHead *response, void *data)
{
    Proxy *proxy = data;
    proxy->answered = true;
    proxy->upgraded = response->status == 101;
    g_auto(PortHead) head = port_head_for_client(response, &proxy->address);
    http_send_head(proxy->client, &head.head);
}

static bool safe_to_repeat(const HttpHead *request)
{
    static const char *const idempotent[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE", NULL};
    return request->length == 0 && g_strv_contains(idempotent, request->method);
}

static void on_guest_failed(HttpExchange *exchange, const GError *error, void *data)
{
    Proxy *proxy = data;
    if (proxy->answered) {
        proxy_free(proxy);
    } else if (proxy->reused && safe_to_repeat(http_incoming(proxy->client))) {
        http_exchange_release(proxy->guest);
        http_client_free(proxy->connection);
        send_request(proxy, NULL);
    } else {
        refuse(proxy, error);
    }
}

static void on_client_failed(HttpExchange *exchange, const GError *error, void *data)
{
    Proxy *proxy = data;
    if (proxy->route)
        proxy_free(proxy);
    else /* the lookup cannot be called off, and frees the rest */
        g_clear_pointer(&proxy->client, http_exchange_release);
}

static void send_request(Proxy *proxy, HttpClient *kept)
{
    static const HttpHandler handler = {on_response, on_body, on_end, on_drained, on_guest_failed};

    g_auto(PortHead) head =
        port_head_for_guest(http_incoming(proxy->client), &proxy->address, &proxy->route->ingress,
                            http_over_tls(proxy->client));
    proxy->reused = kept;
    proxy->connection = kept ? kept : port_pool_dial(proxy->route, proxy->address.port);
    proxy->guest = http_client_request(proxy->connection, &head.head, &handler, proxy);
    if (proxy->request_ended)
        http_send_end(proxy->guest);
    http_set_reading(proxy->client, true);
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

static void on_route(Route *route, const GError *route_error, void *data)
{
    Proxy *proxy = data;
    g_autoptr(GError) error = NULL;

    if (!proxy->client) {
        proxy_free(proxy);
    } else if (!route || !check_traffic_token(route, http_incoming(proxy->client), &error)) {
        refuse(proxy, route ? error : route_error);
    } else {
        proxy->route = route_ref(route);
        send_request(proxy, port_pool_take(route, proxy->address.port));
    }
}

void port_proxy_serve(HttpExchange *exchange, const PortAddress *address)
{
    static const HttpHandler handler = {NULL, on_body, on_end, on_drained, on_client_failed};

    Proxy *proxy = g_new(Proxy, 1);
    *proxy = (Proxy){.address = *address, .client = exchange};
    http_exchange_set_handler(exchange, &handler, proxy);
    http_set_reading(exchange, false);
    route_resolve(proxy->address.sandbox, on_route, proxy);
}
