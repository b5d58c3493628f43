#include "node/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/log.h"

#define RECORD_MAGIC 0x45435053 /* "SPCE" */
#define MAX_OPEN_DIRS 8

typedef struct {
    uint32_t magic, version, checksum;
} RecordHeader;

int storage_open(const char *path, int flags, GError **error)
{
    int fd = open(path, flags | O_CLOEXEC, 0600);
    if (fd < 0)
        fail_errno(error, "cannot open %s", path);
    return fd;
}

int storage_create(const char *path, mode_t mode, GError **error)
{
    auto_fd int fd = storage_open(path, O_RDWR | O_CREAT | O_EXCL, error);
    if (fd >= 0 && mode != 0600 && fchmod(fd, mode) < 0) {
        fail_errno(error, "cannot set the mode of %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

int storage_clone(int source, const char *path, mode_t mode, GError **error)
{
    auto_fd int fd = storage_create(path, mode, error);
    if (fd >= 0 && ioctl(fd, FICLONE, source) < 0) {
        fail_errno(error, "cannot reflink %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

int storage_clone_path(const char *source, const char *path, mode_t mode, GError **error)
{
    auto_fd int fd = storage_open(source, O_RDONLY, error);
    return fd < 0 ? -1 : storage_clone(fd, path, mode, error);
}

static bool copy_data(int source, int target)
{
    off_t size = lseek(source, 0, SEEK_END), start = 0;
    if (size < 0 || ftruncate(target, size) < 0)
        return false;
    while ((start = lseek(source, start, SEEK_DATA)) >= 0) {
        off_t end = lseek(source, start, SEEK_HOLE);
        if (end < 0 || lseek(target, start, SEEK_SET) < 0)
            return false;
        while (start < end)
            if (sendfile(target, source, &start, (size_t)(end - start)) <= 0)
                return false;
    }
    return errno == ENXIO;
}

int storage_import(int source, const char *path, mode_t mode, GError **error)
{
    auto_fd int fd = storage_create(path, mode, error);
    if (fd >= 0 && !copy_data(source, fd)) {
        fail_errno(error, "cannot fill %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

bool storage_make_dir(const char *path, GError **error)
{
    return mkdir(path, 0700) == 0 || errno == EEXIST || fail_errno(error, "cannot make %s", path);
}

bool storage_share(const char *from, const char *to, GError **error)
{
    if (link(from, to) == 0)
        return true;
    if (errno != EMLINK)
        return fail_errno(error, "cannot link %s to %s", from, to);
    auto_fd int fd = storage_clone_path(from, to, 0444, error);
    return fd >= 0 && storage_sync(to, error);
}

bool storage_rename(const char *from, const char *to, GError **error)
{
    return rename(from, to) == 0 || fail_errno(error, "cannot move %s to %s", from, to);
}

bool storage_sync(const char *path, GError **error)
{
    auto_fd int fd = storage_open(path, O_RDONLY, error);
    return fd >= 0 && (fsync(fd) == 0 || fail_errno(error, "cannot sync %s", path));
}

void storage_touch(const char *path)
{
    utimensat(AT_FDCWD, path, NULL, 0);
}

int64_t storage_touched_us(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return 0;
    return status.st_mtim.tv_sec * G_USEC_PER_SEC + status.st_mtim.tv_nsec / 1000;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    return remove(path);
}

void storage_remove(const char *path)
{
    if (nftw(path, remove_entry, MAX_OPEN_DIRS, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT)
        log_warning("cannot remove %s: %s", path, g_strerror(errno));
}

GStrv storage_list(const char *path, GError **error)
{
    g_autoptr(GDir) dir = storage_make_dir(path, error) ? g_dir_open(path, 0, error) : NULL;
    if (!dir)
        return NULL;
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (const char *name; (name = g_dir_read_name(dir));)
        g_strv_builder_add(names, name);
    return g_strv_builder_end(names);
}

/* With the version, so that damage to that is not taken for a later release. */
static uint32_t checksum(uint32_t version, Bytes bytes)
{
    return (uint32_t)crc32_z(version, bytes.data, bytes.size);
}

Bytes record_encode(const RecordFormat *format, const void *record, Buffer *buffer)
{
    auto_buffer Buffer message = {0};
    Bytes body = message_encode(format->schema, record, &message);
    RecordHeader header = {RECORD_MAGIC, format->version, checksum(format->version, body)};
    buffer_append(buffer, BYTES(&header, sizeof header));
    buffer_append(buffer, body);
    return buffer_bytes(buffer);
}

bool record_decode(const RecordFormat *format, Bytes bytes, const char *name, void *record,
                   GError **error)
{
    RecordHeader header = {0};
    if (bytes.size >= sizeof header)
        memcpy(&header, bytes.data, sizeof header);
    if (header.magic != RECORD_MAGIC)
        return fail(error, STATUS_INTERNAL, "%s is damaged", name);
    Bytes body = BYTES(bytes.data + sizeof header, bytes.size - sizeof header);
    if (header.checksum != checksum(header.version, body))
        return fail(error, STATUS_INTERNAL, "%s is damaged", name);
    if (header.version > format->version || !message_decode(format->schema, body, record))
        return fail(error, STATUS_UNSUPPORTED, "%s is from a later release of Space", name);
    return true;
}

static bool replace(const char *path, const RecordFormat *format, const void *record, bool sync,
                    GError **error)
{
    auto_buffer Buffer file = {0};
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    auto_fd int fd = storage_open(draft, O_WRONLY | O_CREAT | O_TRUNC, error);
    return fd >= 0 && fd_write_all(fd, record_encode(format, record, &file), error) &&
           (!sync || storage_sync(draft, error)) && storage_rename(draft, path, error);
}

bool record_save(const char *path, const RecordFormat *format, const void *record, GError **error)
{
    return replace(path, format, record, false, error);
}

/* The file systems that reflink write a folder's changes to their log in order. */
bool record_commit(const char *path, const RecordFormat *format, const void *record, GError **error)
{
    g_autofree char *dir = g_path_get_dirname(path);
    return replace(path, format, record, true, error) && storage_sync(dir, error);
}

bool record_load(const char *path, const RecordFormat *format, void *record, GError **error)
{
    g_autofree char *contents = NULL;
    size_t size;
    return g_file_get_contents(path, &contents, &size, error) &&
           record_decode(format, BYTES(contents, size), path, record, error);
}
