/* Sends each request to the code that serves it, and sees that none runs twice. */
#pragma once

#include "wire/channel.h"

void dispatch_request(Stream *stream, const StreamRequest *request, void *unused);
