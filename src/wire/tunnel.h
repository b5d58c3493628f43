/* A link that runs inside a stream, so that the end that was called can make calls too. */
#pragma once

#include "wire/link.h"

/* Takes the stream. The link is lost when that closes, and link_free() closes it. */
Link *tunnel_new(Stream *stream, ChannelRole role, const LinkHandler *handler, void *data);
/* The same on a new stream with this op. NULL if the channel takes no more. */
Link *tunnel_open(Channel *channel, uint8_t op, ChannelRole role, const LinkHandler *handler,
                  void *data);
