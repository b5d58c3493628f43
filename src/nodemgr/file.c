#include "nodemgr/file.h"

#include <unistd.h>

#include "base/error.h"

int file_open(int folder, const char *path, int flags, GError **error)
{
    int fd = openat(folder, path, flags | O_CLOEXEC | O_NOCTTY, 0600);
    if (fd < 0)
        fail_errno(error, "cannot open %s", path);
    return fd;
}

bool file_set(int folder, const char *path, const char *value, GError **error)
{
    auto_fd int fd = file_open(folder, path, O_WRONLY, error);
    if (fd < 0)
        return false;
    if (write(fd, value, strlen(value)) < 0)
        return fail_errno(error, "cannot set %s to %s", path, value);
    return true;
}

bool file_get(int folder, const char *path, char *text, size_t capacity, GError **error)
{
    auto_fd int fd = file_open(folder, path, O_RDONLY, error);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, capacity - 1);
    if (size < 0)
        return fail_errno(error, "cannot read %s", path);
    text[size] = '\0';
    return true;
}
