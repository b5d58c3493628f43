#include "base/fd.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int) * FD_MESSAGE_MAX_FDS)];
} Rights;

void fd_clear(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

bool fd_write_all(int fd, Bytes bytes, GError **error)
{
    while (bytes.size > 0) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, bytes.data, bytes.size));
        if (written < 0)
            return fail_errno(error, "cannot write");
        bytes = BYTES(bytes.data + written, bytes.size - (size_t)written);
    }
    return true;
}

static int open_unix(const char *path, bool listener, GError **error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path) {
        fail(error, STATUS_INVALID, "the socket path %s is too long", path);
        return -1;
    }
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || (listener ? bind(fd, (struct sockaddr *)&address, sizeof address)
                            : connect(fd, (struct sockaddr *)&address, sizeof address)) < 0) {
        fail_errno(error, "cannot %s %s", listener ? "bind" : "connect to", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

int fd_bind_unix(const char *path, GError **error)
{
    unlink(path);
    return open_unix(path, true, error);
}

int fd_connect_unix(const char *path, GError **error)
{
    return open_unix(path, false, error);
}

void fd_list_clear(FdList *list)
{
    while (list->count > 0)
        fd_clear(&list->fds[--list->count]);
}

bool fd_send_message(int socket, Bytes bytes, const FdList *list, GError **error)
{
    Rights rights = {0};
    struct iovec part = {(void *)bytes.data, bytes.size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (list && list->count > 0) {
        size_t size = sizeof(int) * list->count;
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(size);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        rights.header.cmsg_len = CMSG_LEN(size);
        memcpy(rights.space + CMSG_LEN(0), list->fds, size);
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0)
        return fail_errno(error, "cannot send a message");
    return true;
}

ssize_t fd_receive_message(int socket, void *memory, size_t capacity, FdList *list, GError **error)
{
    Rights rights = {0};
    struct iovec part = {memory, capacity};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    list->count = 0;
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (size < 0) {
        fail_errno(error, "cannot receive a message");
        return -1;
    }
    if (message.msg_controllen > 0 && rights.header.cmsg_type == SCM_RIGHTS) {
        list->count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(list->fds, rights.space + CMSG_LEN(0), sizeof(int) * list->count);
    }
    if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        fd_list_clear(list);
        fail(error, STATUS_TOO_LARGE, "a message or its descriptors did not fit");
        return -1;
    }
    return size;
}
