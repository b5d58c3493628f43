#include "cli/files.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "cli/say.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FTS, fts_close)

bool file_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

bool file_replace(const char *path, Bytes contents, uid_t owner, mode_t mode, GError **error)
{
    g_autofree char *aside = g_strconcat(path, ASIDE_SUFFIX, NULL);
    unlink(aside);
    auto_fd int fd = open(aside, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot create %s", aside);
    if (!fd_write_all(fd, contents, error))
        return fail_context(error, "%s", aside);
    if (fchown(fd, owner, owner) < 0 || fchmod(fd, mode) < 0 || fsync(fd) < 0)
        return fail_errno(error, "cannot finish %s", aside);
    return file_publish(aside, path, error);
}

static bool file_holds(const char *path, Bytes wanted, mode_t mode)
{
    struct stat status;
    g_autofree char *contents = NULL;
    size_t size;
    return lstat(path, &status) == 0 && status.st_uid == ROOT_USER &&
           status.st_mode == (S_IFREG | mode) &&
           g_file_get_contents(path, &contents, &size, NULL) && size == wanted.size &&
           memcmp(contents, wanted.data, size) == 0;
}

bool file_copy(const char *from, const char *to, mode_t mode, GError **error)
{
    g_autofree char *contents = NULL;
    size_t size;
    if (!g_file_get_contents(from, &contents, &size, error))
        return false;
    return file_holds(to, BYTES(contents, size), mode) ||
           file_replace(to, BYTES(contents, size), ROOT_USER, mode, error);
}

bool file_publish(const char *from, const char *to, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(to);
    auto_fd int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || rename(from, to) < 0 || fsync(fd) < 0)
        return fail_errno(error, "cannot put %s in place", to);
    return true;
}

bool file_lock(int fd, const char *holder, GError **error)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    say("Waiting for %s", holder);
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return fail_errno(error, "cannot wait for %s", holder);
    return true;
}

bool folder_ensure(const char *path, uid_t owner, mode_t mode, GError **error)
{
    if (mkdir(path, mode) < 0 && errno != EEXIST)
        return fail_errno(error, "cannot create %s", path);
    if (chown(path, owner, owner) < 0 || chmod(path, mode) < 0)
        return fail_errno(error, "cannot set the owner and mode of %s", path);
    return true;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

typedef bool (*Visitor)(const FTSENT *entry, void *data, GError **error);

/* Visits in the order of names, and a folder after its contents. */
static bool tree_walk(const char *path, Visitor visit, void *data, GError **error)
{
    char *roots[] = {(char *)path, NULL};
    g_autoptr(FTS) walk = fts_open(roots, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, compare_names);
    if (!walk)
        return fail_errno(error, "cannot read %s", path);
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        errno = entry->fts_errno;
        if (errno != 0)
            return fail_errno(error, "cannot read %s", entry->fts_path);
        if (entry->fts_info != FTS_D && !visit(entry, data, error))
            return false;
    }
    return true;
}

static bool remove_entry(const FTSENT *entry, void *data, GError **error)
{
    /* A top that is a mount point is the operator's, and stays, empty. */
    if (remove(entry->fts_path) < 0 && !(errno == EBUSY && entry->fts_level == FTS_ROOTLEVEL))
        return fail_errno(error, "cannot remove %s", entry->fts_path);
    return true;
}

bool tree_remove(const char *path, GError **error)
{
    return !file_exists(path) || tree_walk(path, remove_entry, NULL, error);
}

bool tree_ensure(const char *path, mode_t mode, TreeBuilder build, const void *data, GError **error)
{
    if (file_exists(path))
        return true;

    g_autofree char *aside = g_strconcat(path, ASIDE_SUFFIX, NULL);
    if (!tree_remove(aside, error) || !folder_ensure(aside, ROOT_USER, 0700, error))
        return false;
    if (!build(aside, data, error)) {
        tree_remove(aside, NULL);
        return false;
    }
    auto_fd int fd = open(aside, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, mode) < 0 || syncfs(fd) < 0)
        return fail_errno(error, "cannot finish %s", aside);
    return file_publish(aside, path, error);
}

static bool hash_entry(const FTSENT *entry, void *sum, GError **error)
{
    g_autofree char *contents = NULL;
    size_t size = 0;
    if (entry->fts_info == FTS_F) {
        if (!g_file_get_contents(entry->fts_path, &contents, &size, error))
            return false;
    } else if (entry->fts_info == FTS_SL) {
        if (!(contents = g_file_read_link(entry->fts_path, error)))
            return false;
        size = strlen(contents);
    }
    g_autofree char *head = g_strdup_printf("%d %o %zu %s/", entry->fts_level,
                                            entry->fts_statp->st_mode, size, entry->fts_name);
    g_checksum_update(sum, (const guchar *)head, -1);
    g_checksum_update(sum, (const guchar *)contents, (gssize)size);
    return true;
}

bool tree_hash(const char *path, GChecksum *sum, GError **error)
{
    return tree_walk(path, hash_entry, sum, error);
}
