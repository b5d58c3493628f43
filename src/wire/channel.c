#include "wire/channel_private.h"

#include <stdlib.h>

Channel *channel_new(ChannelRole role, size_t max_streams, const ChannelHandler *handler,
                     void *data)
{
    Channel *channel = malloc(sizeof *channel);
    if (!channel)
        abort();
    *channel =
        (Channel){.role = role, .max_streams = max_streams, .handler = handler, .data = data};
    return channel;
}

static void end_session(Channel *channel)
{
    channel->state = SESSION_NONE;
    streams_disconnect(channel);
    buffer_consume(&channel->input, buffer_size(&channel->input));
}

void channel_free(Channel *channel)
{
    if (!channel)
        return;
    end_session(channel);
    buffer_clear(&channel->input);
    buffer_clear(&channel->output);
    free(channel);
}

/* What the last session had left to say is dropped, even in mid-frame. */
static void greet(Channel *channel, SessionState state, Bytes greeting)
{
    buffer_clear(&channel->output);
    buffer_append(&channel->output, greeting);
    channel->state = state;
    channel->allowance = SIZE_MAX;
    channel->written = channel->credited = 0;
    channel->handler->output(channel->data);
}

void channel_begin(Channel *channel)
{
    end_session(channel);
    arc4random_buf(channel->nonce, NONCE_SIZE);

    Hello hello = {.version = CHANNEL_VERSION};
    memcpy(hello.magic, HELLO_MAGIC, sizeof hello.magic);
    memcpy(hello.nonce, channel->nonce, NONCE_SIZE);
    channel->hello_unsent = sizeof hello;
    greet(channel, SESSION_AWAITED, BYTES(&hello, sizeof hello));
}

static void announce_ready(Channel *channel)
{
    if (channel->handler->ready)
        channel->handler->ready(channel->data);
}

/* Keeps the last bytes read, and answers them if they are a Hello. */
static void find_hello(Channel *channel, size_t fresh)
{
    uint8_t *last = (uint8_t *)&channel->last_read;
    size_t taken = fresh < sizeof(Hello) ? fresh : sizeof(Hello);
    memmove(last, last + taken, sizeof(Hello) - taken);
    memcpy(last + sizeof(Hello) - taken, channel->input.memory + channel->input.end - taken, taken);
    if (memcmp(channel->last_read.magic, HELLO_MAGIC, sizeof channel->last_read.magic) != 0)
        return;

    end_session(channel);
    Welcome welcome = {.version = CHANNEL_VERSION};
    memcpy(welcome.nonce, channel->last_read.nonce, NONCE_SIZE);
    memcpy(channel->nonce, welcome.nonce, NONCE_SIZE);
    greet(channel, SESSION_OPEN, BYTES(&welcome, sizeof welcome));
    announce_ready(channel);
}

static const char *find_welcome(Channel *channel)
{
    Bytes input = buffer_bytes(&channel->input);
    if (input.size < sizeof(Welcome))
        return NULL;
    size_t searched = input.size - (sizeof(Welcome) - NONCE_SIZE);
    const uint8_t *found = memmem(input.data, searched, channel->nonce, NONCE_SIZE);
    if (!found) {
        buffer_consume(&channel->input, input.size - (sizeof(Welcome) - 1));
        return NULL;
    }

    Welcome welcome;
    memcpy(&welcome, found, sizeof welcome);
    buffer_consume(&channel->input, (size_t)(found - input.data) + sizeof welcome);
    if (welcome.version != CHANNEL_VERSION)
        return "it speaks an unknown version of the protocol";

    channel->state = SESSION_OPEN;
    if (buffer_size(&channel->output) > 0)
        channel->handler->output(channel->data);
    announce_ready(channel);
    return NULL;
}

static const char *receive_frames(Channel *channel)
{
    const char *fault = NULL;
    while (!fault) {
        FrameHeader header;
        Bytes payload;
        FrameResult result = frame_take(&channel->input, channel->nonce, &header, &payload);
        if (result == FRAME_PARTIAL)
            break;
        if (result == FRAME_BROKEN)
            fault = "it sent a broken frame";
        else if (header.type == FRAME_LOST)
            fault = "it left the session";
        else
            fault = streams_receive(channel, &header, payload);
    }
    return fault;
}

uint8_t *channel_input_space(Channel *channel, size_t size)
{
    return buffer_reserve(&channel->input, size);
}

const char *channel_received(Channel *channel, size_t size)
{
    if (size == 0)
        return NULL;
    buffer_commit(&channel->input, size);

    const char *fault = NULL;
    if (channel->role == CHANNEL_CALLEE)
        find_hello(channel, size);
    else if (channel->state == SESSION_AWAITED)
        fault = find_welcome(channel);

    if (channel->state == SESSION_OPEN)
        fault = receive_frames(channel);
    if (fault && channel->role == CHANNEL_CALLEE) {
        frame_reserve(&channel->output, 0);
        channel_commit(channel, &channel->output, (FrameHeader){.type = FRAME_LOST});
    }
    if (fault || channel->state == SESSION_NONE)
        end_session(channel);
    return fault;
}

void channel_commit(Channel *channel, Buffer *buffer, FrameHeader header)
{
    bool was_empty = buffer_size(buffer) == 0;
    frame_commit(buffer, header, channel->nonce, channel->role != CHANNEL_CALLEE);
    if (was_empty && buffer == &channel->output)
        channel->handler->output(channel->data);
}

Bytes channel_output(const Channel *channel)
{
    Bytes output = buffer_bytes(&channel->output);
    if (channel->state == SESSION_AWAITED)
        output.size = channel->hello_unsent;
    else if (output.size > channel->allowance)
        output.size = channel->allowance;
    return output;
}

void channel_written(Channel *channel, size_t size)
{
    buffer_consume(&channel->output, size);
    channel->written += size;
    if (channel->state == SESSION_AWAITED)
        channel->hello_unsent -= size;
    if (channel->allowance != SIZE_MAX)
        channel->allowance -= size;
}

void channel_hold_output(Channel *channel, bool held)
{
    channel->allowance = held ? buffer_size(&channel->output) : SIZE_MAX;
    if (buffer_size(&channel->output) > 0)
        channel->handler->output(channel->data);
}

void channel_trim(Channel *channel)
{
    if (buffer_size(&channel->input) == 0)
        buffer_clear(&channel->input);
    if (buffer_size(&channel->output) == 0)
        buffer_clear(&channel->output);
}

size_t channel_stream_count(const Channel *channel)
{
    return channel->stream_count;
}
