#include "http/client.h"

#include "base/error.h"
#include "http/exchange.h"

void http_client_free(HttpClient *client)
{
    if (client)
        client->ops->free(client);
}

bool http_client_ready(const HttpClient *client)
{
    return client->ops->ready(client);
}

HttpExchange *http_client_request(HttpClient *client, const HttpHead *head,
                                  const HttpHandler *handler, void *data)
{
    HttpExchange *exchange = exchange_new(NULL, NULL);
    exchange->is_client = true;
    exchange->handler = handler;
    exchange->data = data;

    g_autoptr(GError) error = NULL;
    if (head_check_request(head, &error) && !http_client_ready(client))
        fail(&error, STATUS_DISCONNECTED, "the connection is closed or in use");
    if (error) {
        exchange_detach(exchange, error);
        return exchange;
    }

    HttpHead request = *head;
    request.status = 0;
    if (request.upgrade)
        request.length = 0;
    exchange->outgoing = OUTGOING_BODY;
    exchange->unsent = request.length;
    client->ops->request(client, exchange, &request);
    return exchange;
}
