/* Descriptors. All are opened close-on-exec; -1 means none. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
void fd_clear(int *fd);

/* Closes at scope exit. Hand the descriptor over with g_steal_fd(). */
#define auto_fd __attribute__((cleanup(fd_clear)))

bool fd_write_all(int fd, Bytes bytes, GError **error);

/* Stream sockets in the file system, blocking. fd_bind_unix() replaces what is at `path`. */
int fd_bind_unix(const char *path, GError **error);
int fd_connect_unix(const char *path, GError **error);

#define FD_MESSAGE_MAX_FDS 12

typedef struct {
    int fds[FD_MESSAGE_MAX_FDS];
    size_t count;
} FdList;

void fd_list_clear(FdList *list);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FdList, fd_list_clear)

/* One datagram with descriptors. `list` may be NULL when sending. */
bool fd_send_message(int socket, Bytes bytes, const FdList *list, GError **error);
/* Returns the size, 0 at the end of the connection, or -1. A cut datagram is an error. */
ssize_t fd_receive_message(int socket, void *memory, size_t capacity, FdList *list, GError **error);
