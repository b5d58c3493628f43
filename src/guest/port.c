#include "guest/port.h"

#include <sys/uio.h>

#include "guest/journal.h"

/*
 * The driver moves one of its buffers a call, but goes on through a vector while each part is
 * filled. So parts have the sizes of its buffers.
 */
#define READ_PART (4 * KIB)
#define WRITE_PART (32 * KIB)
#define PARTS 32

#define CONGESTION CHANNEL_CHUNK

static Channel *channel;
static Poller port;
static List held_back;
static uint64_t last_activity, activity;

static int split(struct iovec *parts, Bytes bytes, size_t part_size)
{
    int count = 0;
    for (size_t done = 0; done < bytes.size && count < PARTS; done += part_size) {
        size_t left = bytes.size - done;
        parts[count++] =
            (struct iovec){(void *)(bytes.data + done), left < part_size ? left : part_size};
    }
    return count;
}

/* While no host is connected a read finds the end of the file; a connection is a new event. */
static void receive(void *unused)
{
    if (!port.readable)
        return;
    struct iovec parts[PARTS];
    Bytes space = BYTES(channel_input_space(channel, PARTS * READ_PART), PARTS * READ_PART);
    ssize_t size = readv(port.fd, parts, split(parts, space, READ_PART));
    port.readable = size > 0;
    if (size <= 0)
        return;

    task_schedule(&port.task);
    const char *breach = channel_received(channel, (size_t)size);
    if (breach)
        journal_add(GUEST_LOG_WARNING, "Channel session ended", "reason", breach, NULL);
}

static void write_output(void)
{
    for (Bytes output; port.writable && (output = channel_output(channel)).size > 0;) {
        struct iovec parts[PARTS];
        ssize_t size = writev(port.fd, parts, split(parts, output, WRITE_PART));
        port.writable = size > 0;
        if (size > 0)
            channel_written(channel, (size_t)size);
    }
}

static bool is_congested(void)
{
    return channel && channel_output(channel).size >= CONGESTION;
}

void port_flush(void)
{
    write_output();
    while (held_back.first && !is_congested()) {
        Task *task = LIST_HEAD_ITEM(&held_back, Task, link);
        task_cancel(task);
        task->action(task->data);
        write_output();
    }
}

bool port_admits(const Stream *stream, Task *retry)
{
    if (!stream_writable(stream))
        return false;
    if (!is_congested())
        return true;
    if (retry->link.list != &held_back)
        list_append(&held_back, &retry->link);
    return false;
}

/* port_flush() ends every turn of the loop anyway. */
static void on_output(void *unused)
{
}

void port_start(int fd, RequestHandler handler)
{
    static ChannelHandler channel_handler = {.output = on_output};
    channel_handler.request = handler;
    channel = channel_new(CHANNEL_CALLEE, GUEST_MAX_STREAMS, &channel_handler, NULL);
    poller_start(&port, fd, EPOLLIN | EPOLLOUT, receive, NULL);
}

void port_trim(void)
{
    channel_trim(channel);
}

size_t port_stream_count(void)
{
    return channel_stream_count(channel);
}

uint64_t port_activity(void)
{
    return activity;
}

void port_note_activity(void)
{
    activity++;
    last_activity = loop_now();
}

uint64_t port_idle_ms(void)
{
    return loop_now() - last_activity;
}
