/* Small file systems that only this process sees, and that end with it however it ends. */
#pragma once

#include <fcntl.h>
#include <glib.h>
#include <linux/fs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"

#define PAGE (4 * KIB)

G_GNUC_PRINTF(1, 2) static inline void shell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *command = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    char *argv[] = {"/bin/sh", "-ec", command, NULL};
    int status;
    g_assert_true(g_spawn_sync(NULL, argv, NULL, 0, NULL, NULL, NULL, NULL, &status, NULL));
    g_assert_cmpint(status, ==, 0);
}

/* Moves into an empty tmpfs, in a mount namespace of its own. */
static inline void scratch_enter(void)
{
    g_assert_no_errno(unshare(CLONE_NEWNS));
    shell("mount --make-rprivate / && mount -t tmpfs scratch /mnt");
    g_assert_no_errno(chdir("/mnt"));
}

/* The loop device is freed along with the mount. */
static inline void scratch_mount(const char *folder, const char *type, const char *options)
{
    shell("name=%s; truncate -s 1G $name.img; mkfs.%s -q $name.img >/dev/null; mkdir $name;"
          "mount -o loop,%s $name.img $name",
          folder, type, options);
}

/* A file with no name: empty, or a reflink of `source` unless that is -1. */
static inline int scratch_file(const char *folder, int source)
{
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    g_assert_no_errno(fd);
    if (source >= 0)
        g_assert_no_errno(ioctl(fd, FICLONE, source));
    return fd;
}

static inline void write_at(int fd, size_t offset, Bytes bytes)
{
    g_assert_cmpint(pwrite(fd, bytes.data, bytes.size, (off_t)offset), ==, (ssize_t)bytes.size);
}

static inline void punch_at(int fd, size_t offset, size_t size)
{
    g_assert_no_errno(
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size));
}
