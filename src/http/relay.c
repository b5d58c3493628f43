#include "http/relay.h"

static void on_request_body(HttpExchange *client, Bytes bytes, void *data)
{
    HttpRelay *relay = data;
    http_send_body(relay->server, bytes);
    if (http_congested(relay->server))
        http_set_reading(client, false);
}

static void on_server_drained(HttpExchange *server, void *data)
{
    HttpRelay *relay = data;
    http_set_reading(relay->client, true);
}

static void on_request_end(HttpExchange *client, void *data)
{
    HttpRelay *relay = data;
    http_send_trailers(relay->server, http_trailers(client));
    relay->request_ended = true;
    if (relay->response_ended)
        relay->handler->over(relay, NULL);
}

static void on_client_failed(HttpExchange *client, const GError *error, void *data)
{
    HttpRelay *relay = data;
    relay->handler->over(relay, error);
}

static void on_response(HttpExchange *server, const HttpHead *head, void *data)
{
    HttpRelay *relay = data;
    relay->answered = true;
    relay->upgraded = head->status == 101;
    relay->handler->response(relay, head);
}

/* Passes on as much as the client has room for. Returns false if the relay is over. */
static bool pass_some(HttpRelay *relay, Bytes *input)
{
    g_autoptr(GError) error = NULL;
    while (input->size > 0 && !http_congested(relay->client)) {
        if (!relay->handler->pass_body) {
            http_send_body(relay->client, *input);
            *input = NO_BYTES;
        } else if (!relay->handler->pass_body(relay, input, &error)) {
            relay->handler->over(relay, error);
            return false;
        }
    }
    http_set_reading(relay->server, !http_congested(relay->client));
    return true;
}

static void on_response_body(HttpExchange *server, Bytes bytes, void *data)
{
    HttpRelay *relay = data;
    if (pass_some(relay, &bytes))
        buffer_append(&relay->backlog, bytes);
}

static void on_client_drained(HttpExchange *client, void *data)
{
    HttpRelay *relay = data;
    Bytes rest = buffer_bytes(&relay->backlog);
    if (pass_some(relay, &rest))
        buffer_consume(&relay->backlog, buffer_size(&relay->backlog) - rest.size);
}

static void on_response_end(HttpExchange *server, void *data)
{
    HttpRelay *relay = data;
    g_autoptr(GError) error = NULL;
    if (relay->handler->pass_end)
        relay->handler->pass_end(relay, http_trailers(server), &error);
    else
        http_send_trailers(relay->client, http_trailers(server));
    relay->response_ended = true;
    /* Once a server has answered in full, it has no use for the rest of the request. */
    if (error || relay->request_ended || !relay->upgraded)
        relay->handler->over(relay, error);
}

static void on_server_failed(HttpExchange *server, const GError *error, void *data)
{
    HttpRelay *relay = data;
    if (relay->answered) {
        relay->handler->over(relay, error);
        return;
    }
    http_set_reading(relay->client, false);
    g_clear_pointer(&relay->server, http_exchange_release);
    relay->handler->unanswered(relay, error);
}

static const HttpHandler client_handler = {NULL, on_request_body, on_request_end, on_client_drained,
                                           on_client_failed};
static const HttpHandler server_handler = {on_response, on_response_body, on_response_end,
                                           on_server_drained, on_server_failed};

void http_relay_init(HttpRelay *relay, HttpExchange *client, const HttpRelayHandler *handler)
{
    *relay = (HttpRelay){.client = client, .handler = handler};
    http_exchange_set_handler(client, &client_handler, relay);
    http_set_reading(client, false);
}

void http_relay_clear(HttpRelay *relay)
{
    g_clear_pointer(&relay->client, http_exchange_release);
    g_clear_pointer(&relay->server, http_exchange_release);
    buffer_clear(&relay->backlog);
}

void http_relay_send(HttpRelay *relay, HttpClient *connection, const HttpHead *head)
{
    relay->server = http_client_request(connection, head, &server_handler, relay);
    if (relay->request_ended)
        http_send_end(relay->server);
    http_set_reading(relay->client, true);
}

void http_relay_send_whole(HttpRelay *relay, HttpClient *connection, const HttpHead *head,
                           Bytes body)
{
    HttpHead counted = *head;
    counted.length = (int64_t)body.size;
    relay->request_ended = true;
    http_exchange_set_handler(relay->client, &client_handler, relay);
    relay->server = http_client_request(connection, &counted, &server_handler, relay);
    http_send_body(relay->server, body);
    http_send_end(relay->server);
}

bool http_safe_to_repeat(const HttpHead *request)
{
    static const char *const idempotent[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE", NULL};
    return request->length == 0 && g_strv_contains(idempotent, request->method);
}
