/* An HTTP/2 connection, in either role. Private to this library. */
#pragma once

#include "http/exchange.h"

/* Takes `transport`, from which `first` was already read. */
void http2_serve(Transport *transport, Bytes first, Service *service);
