#include "guest/kernel.h"

#include <fcntl.h>

#include "guest/failure.h"
#include "guest/resource.h"

#define DEVICE_WAIT_US 2000
#define DEVICE_ATTEMPTS 10000

int kernel_open(int folder, const char *path, int flags)
{
    int fd = openat(folder, path, flags | O_CLOEXEC);
    if (fd < 0)
        die("cannot open %s", path);
    return fd;
}

void kernel_set(int folder, const char *path, const char *value)
{
    auto_close int fd = kernel_open(folder, path, O_WRONLY);
    if (!kernel_write(fd, value))
        die("cannot set %s to %s", path, value);
}

int kernel_wait(int (*attempt)(void), const char *action)
{
    for (int i = 0; i < DEVICE_ATTEMPTS; i++) {
        int result = attempt();
        if (result >= 0)
            return result;
        if (errno != ENOENT && errno != ENXIO)
            break;
        usleep(DEVICE_WAIT_US);
    }
    die("cannot %s", action);
}

bool kernel_write(int fd, const char *value)
{
    return pwrite(fd, value, strlen(value), 0) >= 0;
}

const char *kernel_read(int fd, char *text, size_t capacity)
{
    ssize_t size = pread(fd, text, capacity - 1, 0);
    text[size < 0 ? 0 : size] = '\0';
    return text;
}

uint64_t kernel_number(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}
