/* The channel to the host, on its virtio-serial port. */
#pragma once

#include "guest/loop.h"
#include "wire/channel.h"

typedef void (*RequestHandler)(Stream *stream, const StreamRequest *request, void *data);

void port_start(int fd, RequestHandler handler);
/* Writes what the channel has gathered, as far as the port takes it. */
void port_flush(void);
/* Gives back the memory that past traffic took. */
void port_trim(void);
size_t port_stream_count(void);

/*
 * Whether to send bulk data on the stream now. Credit alone would let a thousand streams queue a
 * window each. If not, either the stream's `writable` follows, or `retry` is run in its turn.
 */
bool port_admits(const Stream *stream, Task *retry);

/* Says that a user's request or its data has just passed. */
void port_note_activity(void);
uint64_t port_idle_ms(void);
/* How often activity has been noted. */
uint64_t port_activity(void);
