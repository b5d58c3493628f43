#include "guest/journal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "guest/failure.h"
#include "guest/loop.h"

#define MAX_ENTRIES 1000
#define MAX_FIELD_SIZE 200

static Buffer entries[MAX_ENTRIES];
static uint64_t first, end;
static Poller kernel_log;

int64_t journal_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

const char *number_to_text(char *text, uint64_t number)
{
    snprintf(text, NUMBER_TEXT_SIZE, "%" PRIu64, number);
    return text;
}

void journal_add(GuestLogLevel level, const char *message, ...)
{
    auto_buffer Buffer fields = {0};
    va_list arguments;
    va_start(arguments, message);
    for (const char *text; (text = va_arg(arguments, const char *));) {
        buffer_append(&fields, BYTES(text, strnlen(text, MAX_FIELD_SIZE)));
        buffer_append(&fields, BYTES("", 1));
    }
    va_end(arguments);

    Buffer *slot = &entries[end++ % MAX_ENTRIES];
    if (end - first > MAX_ENTRIES)
        first++;
    buffer_clear(slot);
    GuestLogEntry entry = {journal_time(), level, message, text_list_of(&fields)};
    message_encode(&guest_log_entry_schema, &entry, slot);
}

void journal_send(Stream *stream)
{
    for (uint64_t i = first; i < end; i++)
        stream_send(stream, TAG_ITEM, buffer_bytes(&entries[i % MAX_ENTRIES]));
}

void journal_forget(void)
{
    first = end;
}

static void read_kernel_log(void *unused)
{
    char line[2 * KIB], pid[16], name[32];
    ssize_t size = read(kernel_log.fd, line, sizeof line - 1);
    /* EPIPE says that lines were overwritten; the next read goes on. */
    if (size < 0 && errno != EPIPE)
        return;
    task_schedule(&kernel_log.task);

    line[size < 0 ? 0 : size] = '\0';
    const char *report = strstr(line, ": Killed process ");
    if (report && sscanf(report, ": Killed process %15[0-9] (%31[^)]", pid, name) == 2)
        journal_add(GUEST_LOG_WARNING, "Out of memory: process killed", "pid", pid, "program", name,
                    NULL);
}

void journal_follow_kernel(void)
{
    int fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || lseek(fd, 0, SEEK_END) < 0)
        die("cannot open /dev/kmsg");
    poller_start(&kernel_log, fd, EPOLLIN, read_kernel_log, NULL);
}
