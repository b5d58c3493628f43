#include "guest/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "guest/kernel.h"
#include "guest/resource.h"

/* Debian 12's kernel headers lack it. */
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)
#define DISK_BLOCK_SIZE 4096

/* A disk that is odd should still boot, so that it can be mended. */
void disk_grow(const char *device)
{
    auto_close int disk = kernel_open(AT_FDCWD, device, O_RDONLY);
    auto_close int root = kernel_open(AT_FDCWD, "/", O_DIRECTORY);
    uint64_t size;
    if (ioctl(disk, BLKGETSIZE64, &size) < 0 ||
        ioctl(root, EXT4_IOC_RESIZE_FS, &(uint64_t){size / DISK_BLOCK_SIZE}) < 0)
        fprintf(stderr, "space-guest: cannot grow the file system: %s\n", strerror(errno));
}
