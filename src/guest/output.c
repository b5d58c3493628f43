#include "guest/output.h"

#include <fcntl.h>

#define DEFAULT_PIPE_SIZE (64 * KIB)
/* The most that a process without privileges can make a pipe hold. */
#define LARGEST_PIPE_SIZE MIB

/*
 * Waking for every line makes a chatty program several times slower. After a streak of small reads
 * in quick succession, its output is left to collect for a moment each time.
 */
#define SMALL_READ (8 * KIB)
#define CHATTY_STREAK 8
#define COLLECT_MS 3

struct Output {
    Poller poller;
    uint8_t tag;
    Feed *feed; /* NULL once released */
    bool ended, widened;

    uint64_t last_read;
    unsigned streak;
    Alarm collecting;
};

/* A terminal gives little at a time, so read on. Its end is EIO, and can be opened again. */
static size_t gather(Output *output, uint8_t *space, size_t capacity)
{
    size_t size = 0;
    while (size < capacity) {
        ssize_t count = read(output->poller.fd, space + size, capacity - size);
        if (count <= 0) {
            output->ended = count == 0 || errno != EAGAIN;
            output->poller.readable = false;
            break;
        }
        size += (size_t)count;
    }
    return size;
}

static size_t move_chunk(Output *output)
{
    size_t size = gather(output, feed_reserve(output->feed, CHANNEL_CHUNK), CHANNEL_CHUNK);
    feed_commit(output->feed, output->tag, size);

    /* For a heavy writer, a wider pipe means fewer switches between it and the daemon. */
    if (size >= DEFAULT_PIPE_SIZE && !output->widened) {
        output->widened = true;
        fcntl(output->poller.fd, F_SETPIPE_SZ, 2 * CHANNEL_CHUNK);
    }
    return size;
}

static void pace(Output *output, size_t size)
{
    uint64_t now = loop_now();
    bool was_chatty = output->streak == CHATTY_STREAK;
    if (size == 0 || size >= SMALL_READ || (!was_chatty && now - output->last_read > 1))
        output->streak = 0;
    else if (!was_chatty)
        output->streak++;
    output->last_read = now;

    bool chatty = output->streak == CHATTY_STREAK;
    if (chatty != was_chatty)
        poller_change(&output->poller, chatty ? 0 : EPOLLIN);
    if (chatty)
        alarm_start(&output->collecting, COLLECT_MS);
}

static void on_collected(void *data)
{
    Output *output = data;
    output->poller.readable = true;
    output_resume(output);
}

static void pump(void *data)
{
    static uint8_t discarded[DEFAULT_PIPE_SIZE];
    Output *output = data;
    if (output->feed && !feed_wants_more(output->feed))
        return;
    if (output->poller.readable)
        pace(output,
             output->feed ? move_chunk(output) : gather(output, discarded, sizeof discarded));

    if (output->feed || !output->ended) {
        output_resume(output);
        return;
    }
    alarm_stop(&output->collecting);
    close(poller_stop(&output->poller));
    free(output);
}

Output *output_new(int fd, uint8_t tag, Feed *feed)
{
    if (fd < 0)
        return NULL;
    Output *output = NEW(Output);
    *output = (Output){.tag = tag, .feed = feed, .collecting = {on_collected, output}};
    poller_start(&output->poller, fd, EPOLLIN, pump, output);
    return output;
}

void output_resume(Output *output)
{
    if (output && output->poller.readable)
        task_schedule(&output->poller.task);
}

void output_release(Output *output)
{
    if (!output)
        return;
    output->poller.readable = !output->ended || output->tag == TAG_TERMINAL;
    for (size_t i = 0; output->poller.readable && i < LARGEST_PIPE_SIZE / CHANNEL_CHUNK; i++)
        move_chunk(output);
    output->feed = NULL;
    task_schedule(&output->poller.task);
}
