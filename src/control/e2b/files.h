/* The contents of files, through /files. Each takes the exchange, and borrows the rest. */
#pragma once

#include "control/route.h"
#include "http/http.h"
#include "http/query.h"

void download_serve(HttpExchange *exchange, Route *route, const Query *query);
void upload_serve(HttpExchange *exchange, Route *route, const Query *query);
