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
    bool kept;
    char name[];
} Level;

typedef struct {
    int top;
    const PathFilter *filter;
    Level *level;
} Removal;

static int descriptor_of(const Removal *removal, const Level *level)
{
    return level ? dirfd(level->folder) : removal->top;
}

/* Whether errno only says that there is nothing to remove. */
static bool is_settled(const Removal *removal)
{
    return errno == ENOENT || errno == ENOTDIR ||
           (removal->filter && (errno == EBUSY || errno == ENOTEMPTY));
}

/* Removes `name`, or enters it if it is a folder with something in it. Sets errno if it fails. */
static bool remove_or_enter(Removal *removal, const char *name)
{
    int parent = descriptor_of(removal, removal->level);
    const PathFilter *filter = removal->filter;
    bool kept = filter && filter->keeps && filter->keeps(filter->data, parent, name);
    if (!kept) {
        if (unlinkat(parent, name, 0) == 0 ||
            (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0))
            return true;
        if (errno != ENOTEMPTY)
            return is_settled(removal);
    }

    size_t depth = removal->level ? removal->level->depth + 1 : 1;
    if (depth > MAX_REMOVE_DEPTH) {
        errno = ENAMETOOLONG;
        return false;
    }
    int fd = openat(parent, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return is_settled(removal);
    Level *entered = allocated(malloc(sizeof *entered + strlen(name) + 1));
    *entered = (Level){removal->level, allocated(fdopendir(fd)), depth, kept};
    stpcpy(entered->name, name);
    removal->level = entered;
    return true;
}

static void leave(Removal *removal)
{
    int saved = errno;
    Level *left = removal->level;
    removal->level = left->above;
    closedir(left->folder);
    free(left);
    errno = saved;
}

bool path_prune(int folder, const char *name, const PathFilter *filter)
{
    Removal removal = {folder, filter};
    bool removed = remove_or_enter(&removal, name);
    while (removed && removal.level) {
        const Level *level = removal.level;
        const struct dirent *entry = readdir(level->folder);
        if (entry) {
            if (path_is_child(entry->d_name))
                removed = remove_or_enter(&removal, entry->d_name);
            continue;
        }
        removed = level->kept ||
                  unlinkat(descriptor_of(&removal, level->above), level->name, AT_REMOVEDIR) == 0 ||
                  is_settled(&removal);
        leave(&removal);
    }
    while (removal.level)
        leave(&removal);
    return removed;
}

bool path_remove(const char *path, Failure *failure)
{
    return path_prune(AT_FDCWD, path, NULL) ||
           failure_from_errno(failure, "cannot remove '%s'", path);
}
