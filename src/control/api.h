/* JSON over HTTP: the calls that an API key authorises, and the operator's on the admin socket. */
#pragma once

#include "http/http.h"

/* Each takes the exchange. */
void api_serve_public(HttpExchange *exchange);
void api_serve_admin(HttpExchange *exchange, void *unused);
