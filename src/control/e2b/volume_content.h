/* The HTTP side of E2B's /volumecontent API, whose calls carry a volume's token and no API key. */
#pragma once

#include "http/http.h"

bool volume_content_claims(const HttpHead *head);
void volume_content_serve(HttpExchange *exchange);
