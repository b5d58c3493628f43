#include "nodemgr/volume.h"

#include <errno.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "nodemgr/file.h"

#define BTRFS_SECTOR_SIZE 4096
#define ATTACH_ATTEMPTS 64

static bool mounted;

/*
 * Jails that outlived the last node manager still hold the file system, and a second device would
 * mount it a second time and corrupt it. An open device cannot detach, so what is found here stays
 * true. `device` remains -1 if there is none.
 */
static bool find_device(int file, int *device, GError **error)
{
    struct stat wanted;
    if (fstat(file, &wanted) < 0)
        return fail_errno(error, "cannot examine " VOLUME_FILE);
    g_autoptr(GDir) disks = g_dir_open("/sys/block", 0, error);
    if (!disks)
        return false;

    for (const char *name; (name = g_dir_read_name(disks));) {
        if (!g_str_has_prefix(name, "loop"))
            continue;
        g_autofree char *path = g_strconcat("/dev/", name, NULL);
        auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
        struct loop_info64 backing;
        if (fd < 0 || ioctl(fd, LOOP_GET_STATUS64, &backing) < 0) {
            if (errno != ENXIO && errno != ENOENT)
                return fail_errno(error, "cannot tell which file %s holds", path);
        } else if (backing.lo_device == wanted.st_dev && backing.lo_inode == wanted.st_ino) {
            *device = g_steal_fd(&fd);
            break;
        }
    }
    return true;
}

static bool attach_device(int file, int *device, GError **error)
{
    auto_fd int control = file_open(AT_FDCWD, "/dev/loop-control", O_RDWR, error);
    if (control < 0)
        return false;
    struct loop_config config = {
        .fd = (uint32_t)file,
        .block_size = BTRFS_SECTOR_SIZE,
        .info = {.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO, .lo_file_name = VOLUME_FILE},
    };

    /* Another program may take the free device first. */
    for (int attempt = 0; attempt < ATTACH_ATTEMPTS; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            return fail_errno(error, "cannot find a free loop device");
        g_autofree char *path = g_strdup_printf("/dev/loop%d", number);
        auto_fd int fd = file_open(AT_FDCWD, path, O_RDWR, error);
        if (fd < 0)
            return false;
        if (ioctl(fd, LOOP_CONFIGURE, &config) == 0) {
            *device = g_steal_fd(&fd);
            return true;
        }
        if (errno != EBUSY)
            return fail_errno(error, "cannot attach " VOLUME_FILE " to %s", path);
    }
    return fail(error, STATUS_EXHAUSTED, "other programs keep taking the free loop devices");
}

bool volume_mount(uid_t owner, GError **error)
{
    auto_fd int file = open(VOLUME_FILE, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT || fail_errno(error, "cannot open " VOLUME_FILE);

    auto_fd int device = -1;
    if (!find_device(file, &device, error) || (device < 0 && !attach_device(file, &device, error)))
        return false;
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", device);
    g_autofree char *path = g_file_read_link(link, error);
    if (!path)
        return false;
    if (mount(path, VOLUME_DIR, "btrfs", MS_NOATIME | MS_NOSUID | MS_NODEV, "discard=async") < 0)
        return fail_errno(error, "cannot mount " VOLUME_FILE " as btrfs");
    mounted = true;

    if (chown(VOLUME_DIR, owner, owner) < 0 || chmod(VOLUME_DIR, 0700) < 0)
        return fail_errno(error, "cannot give the volume to the node");
    return true;
}

void volume_unmount(void)
{
    if (mounted)
        umount2(VOLUME_DIR, MNT_DETACH);
    mounted = false;
}
