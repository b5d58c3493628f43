#include "guest/path.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "guest/resource.h"

#define MAX_REMOVE_DEPTH 4096

char *path_join(const char *folder, const char *name)
{
    char *path = allocated(malloc(strlen(folder) + strlen(name) + 2));
    char *end = stpcpy(path, folder);
    if (end > path && end[-1] != '/')
        *end++ = '/';
    stpcpy(end, name);
    return path;
}

char *path_parent(const char *path)
{
    size_t length = (size_t)(strrchr(path, '/') - path);
    return allocated(strndup(path, length ? length : 1));
}

char *path_resolve(const char *home, const char *path)
{
    bool absolute = path[0] == '/';
    if (path[0] == '~' && (path[1] == '/' || path[1] == '\0'))
        path++;
    auto_free char *joined = path_join(absolute ? "" : home, path);

    char *result = allocated(malloc(strlen(joined) + 2));
    char *end = result, *rest = NULL;
    for (char *part = strtok_r(joined, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        if (!absolute && strcmp(part, "..") == 0) {
            while (end > result && *--end != '/')
                continue;
        } else if (strcmp(part, ".") != 0) {
            *end++ = '/';
            end = stpcpy(end, part);
        }
    }
    if (end == result)
        *end++ = '/';
    *end = '\0';
    return result;
}

bool path_is_child(const char *name)
{
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

bool path_entry_is_folder(const char *path, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool make_folder(const char *path, const Account *owner, Failure *failure)
{
    struct stat status;
    if (mkdir(path, 0755) == 0) {
        /* Some file systems have no owners. */
        if (lchown(path, owner->uid, owner->gid) < 0 && errno == EDQUOT)
            return failure_from_errno(failure, "cannot give '%s' to %s", path, owner->name);
        return true;
    }
    if (errno != EEXIST)
        return failure_from_errno(failure, "cannot make the folder '%s'", path);
    if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return failure_set(failure, STATUS_INVALID, "'%s' exists and is not a directory", path);
    return true;
}

bool path_make_folders(const char *path, const Account *owner, Failure *failure)
{
    auto_free char *partial = text_copy(path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (!make_folder(partial, owner, failure))
            return false;
        *slash = '/';
    }
    return make_folder(path, owner, failure);
}

/* A folder that is being emptied. Descriptors, not paths, so that no link leads astray. */
typedef struct Level {
    struct Level *above;
    DIR *folder;
    size_t depth;
    char name[];
} Level;

static int descriptor_of(const Level *level)
{
    return level ? dirfd(level->folder) : AT_FDCWD;
}

/* Removes `name`, or enters it if it is a folder with something in it. Sets errno if it fails. */
static bool remove_or_enter(Level **level, const char *name)
{
    int parent = descriptor_of(*level);
    if (unlinkat(parent, name, 0) == 0 ||
        (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0))
        return true;
    if (errno != ENOTEMPTY)
        return errno == ENOENT || errno == ENOTDIR;

    size_t depth = *level ? (*level)->depth + 1 : 1;
    if (depth > MAX_REMOVE_DEPTH) {
        errno = ENAMETOOLONG;
        return false;
    }
    int fd = openat(parent, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT;
    Level *entered = allocated(malloc(sizeof *entered + strlen(name) + 1));
    *entered = (Level){*level, allocated(fdopendir(fd)), depth};
    stpcpy(entered->name, name);
    *level = entered;
    return true;
}

static void leave(Level **level)
{
    Level *left = *level;
    *level = left->above;
    closedir(left->folder);
    free(left);
}

bool path_remove(const char *path, Failure *failure)
{
    Level *level = NULL;
    bool removed = remove_or_enter(&level, path);
    while (removed && level) {
        const struct dirent *entry = readdir(level->folder);
        if (entry) {
            if (path_is_child(entry->d_name))
                removed = remove_or_enter(&level, entry->d_name);
            continue;
        }
        removed = unlinkat(descriptor_of(level->above), level->name, AT_REMOVEDIR) == 0 ||
                  errno == ENOENT;
        if (removed)
            leave(&level);
    }
    if (!removed)
        failure_from_errno(failure, "cannot remove '%s'", path);
    while (level)
        leave(&level);
    return removed;
}
