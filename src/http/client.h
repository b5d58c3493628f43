/* A client is one connection. It carries one exchange at a time, or with HTTP/2 many. */
#pragma once

#include "http/http.h"

typedef struct HttpClient HttpClient;

/* Both take `transport`. The second speaks HTTP/2, which has no upgrades. */
HttpClient *http_client_new(Transport *transport);
HttpClient *http_client_new_http2(Transport *transport, bool over_tls);
/* Exchanges that are under way carry on, and the connection closes after them. */
void http_client_free(HttpClient *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpClient, http_client_free)

/*
 * Whether a request can start: the connection is open, and in HTTP/1.1 the last exchange, if any,
 * is whole in both directions. That is already so within its `end` handler.
 */
bool http_client_ready(const HttpClient *client);

/*
 * Sends the head. The caller sends `head->length` bytes of body, and always http_send_end(). If the
 * client is not ready or the head is not valid, the exchange fails. Informational responses other
 * than 101 are skipped. A response to HEAD, and a 304, have a `length` but no body. In HTTP/2, a
 * release before the response is whole cancels the request.
 */
HttpExchange *http_client_request(HttpClient *client, const HttpHead *head,
                                  const HttpHandler *handler, void *data);
