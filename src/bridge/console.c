#include "bridge/console.h"

#include <errno.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/log.h"
#include "base/loop.h"

#define KEPT_SIZE (2 * KIB)

static int console_fd;
static Watch *watch;
static Buffer kept;

static bool read_some(void)
{
    ssize_t size = read(console_fd, buffer_reserve(&kept, KEPT_SIZE), KEPT_SIZE);
    if (size == 0 || (size < 0 && errno != EAGAIN))
        watch_set(watch, 0);
    if (size <= 0)
        return false;
    buffer_commit(&kept, (size_t)size);
    if (buffer_size(&kept) > KEPT_SIZE)
        buffer_consume(&kept, buffer_size(&kept) - KEPT_SIZE);
    return true;
}

static void on_readable(int events, void *unused)
{
    read_some();
}

void console_start(int fd)
{
    console_fd = fd;
    watch = watch_new(fd, UV_READABLE, on_readable, NULL);
}

void console_log(void)
{
    /* A socket's worth, in case the writer still lives. */
    for (int i = 0; i < 128 && read_some(); i++)
        continue;
    Bytes text = buffer_bytes(&kept);
    if (text.size > 0)
        log_warning("the VMM's last output: %.*s", (int)text.size, (const char *)text.data);
}
