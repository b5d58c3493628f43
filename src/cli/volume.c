#include "cli/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/files.h"
#include "cli/say.h"
#include "cli/tool.h"

/* The file is sparse, and writes to it fail badly once the file system under it is full. */
#define SHARE_OF_FREE_PERCENT 90
#define MINIMUM_MIB 2048
#define MAXIMUM_MIB (8 * 1024 * 1024) /* half the size of ext4's largest file */

#define RELEASE_TIMEOUT_S 120
#define RELEASE_INTERVAL_US 10000

bool volume_can_reflink(const char *folder)
{
    auto_fd int source = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    auto_fd int copy = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    return source >= 0 && copy >= 0 && write(source, "x", 1) == 1 &&
           ioctl(copy, FICLONE, source) == 0;
}

bool volume_ensure(const Installation *installation, GError **error)
{
    g_autofree char *folder = installation_path(installation, VOLUME_DIR);
    if (installation_has(installation, VOLUME_FILE) || volume_can_reflink(folder))
        return true;

    struct statvfs space;
    if (fstatvfs(installation->fd, &space) < 0)
        return fail_errno(error, "cannot measure %s", installation->dir);
    size_t free_mib = space.f_bavail * space.f_frsize / MIB;
    size_t size_mib = MIN(free_mib * SHARE_OF_FREE_PERCENT / 100, MAXIMUM_MIB);
    if (size_mib < MINIMUM_MIB)
        return fail(error, STATUS_NO_SPACE,
                    "%s has only %zu MiB free, too little for a volume of %d MiB",
                    installation->dir, free_mib, MINIMUM_MIB);

    say("Making a sparse btrfs volume of %zu GiB, as this file system cannot reflink",
        size_mib / 1024);
    g_autofree char *path = installation_path(installation, VOLUME_FILE);
    g_autofree char *aside = g_strconcat(path, ASIDE_SUFFIX, NULL);
    g_autofree char *log = installation_path(installation, LOG_FILE);
    auto_fd int fd = open(aside, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)(size_mib * MIB)) < 0)
        return fail_errno(error, "cannot create %s", aside);
    return tool_run(ARGUMENTS("mkfs.btrfs", "--quiet", "--metadata", "single", aside), "/", log,
                    error) &&
           file_publish(aside, path, error);
}

/* The kernel grants a write lease only on a file that nothing else has open. */
static bool is_open_elsewhere(const Installation *installation)
{
    auto_fd int fd = openat(installation->fd, VOLUME_FILE, O_RDONLY | O_CLOEXEC);
    /* A broken lease would otherwise send SIGIO, which is fatal. */
    return fd >= 0 && fcntl(fd, F_SETSIG, SIGURG) == 0 && fcntl(fd, F_SETLEASE, F_WRLCK) < 0 &&
           errno == EAGAIN;
}

bool volume_await_release(const Installation *installation, GError **error)
{
    g_autoptr(GTimer) timer = g_timer_new();
    while (is_open_elsewhere(installation)) {
        if (g_timer_elapsed(timer, NULL) > RELEASE_TIMEOUT_S)
            return fail(error, STATUS_TIMEOUT,
                        "%s/" VOLUME_FILE " is still in use; `losetup --list` may show by what",
                        installation->dir);
        g_usleep(RELEASE_INTERVAL_US);
    }
    return true;
}
