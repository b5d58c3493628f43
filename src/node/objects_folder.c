/* The object store as a folder. An object is written as a draft at the top, synced, and moved. */
#include "node/objects.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/workers.h"

#define DRAFT_PREFIX ".draft-"
#define RANDOM_LENGTH 12

struct Listing {
    DIR *dir;
    char *prefix;
    int failure;
    bool maybe_folder; /* the latest name */
};

static int root = -1;
static char own_drafts[sizeof DRAFT_PREFIX + RANDOM_LENGTH] = DRAFT_PREFIX;
/* Keeps a new folder from being tidied away before its first object arrives. */
static GMutex folders_mutex;

/* The store's EACCES or ENOENT must not reach a client as if it were about the request. */
static bool fail_store(GError **error, const char *verb, const char *key)
{
    Status status = status_from_errno(errno);
    return fail(error, status == STATUS_NO_SPACE ? status : STATUS_UNAVAILABLE,
                "the object store cannot %s %s: %s", verb, key, g_strerror(errno));
}

static bool fail_lookup(GError **error, const char *verb, const char *key)
{
    return errno == ENOENT ? fail(error, STATUS_NOT_FOUND, "%s is not in the object store", key)
                           : fail_store(error, verb, key);
}

bool objects_open(const char *location, GError **error)
{
    root = open(location, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return fail_errno(error, "cannot open the object store %s", location);
    random_name(own_drafts + strlen(DRAFT_PREFIX), RANDOM_LENGTH);
    return true;
}

static int open_folder(const char *path)
{
    return openat(root, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Any folder on the way may be new, or else gone, which its parent then records. */
bool objects_settle(const char *prefix, GError **error)
{
    g_autofree char *path = g_strconcat("./", prefix, "/", NULL);
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        auto_fd int fd = open_folder(path);
        if (fd < 0 ? errno != ENOENT : fsync(fd) < 0)
            return fail_store(error, "sync", prefix);
    }
    return true;
}

static bool settle_change(const char *key, Durability durability, GError **error)
{
    g_autofree char *prefix = g_path_get_dirname(key);
    return durability == OBJECT_BATCHED || objects_settle(prefix, error);
}

static bool make_folders(const char *key)
{
    g_autofree char *path = g_strdup(key);
    for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        if (mkdirat(root, path, 0700) < 0 && errno != EEXIST)
            return false;
    }
    return true;
}

static bool write_draft(const char *draft, Bytes contents)
{
    auto_fd int fd = openat(root, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 && fd_write_all(fd, contents, NULL) && fdatasync(fd) == 0;
}

static bool move_draft(const char *draft, const char *key, bool replace)
{
    return replace ? renameat(root, draft, root, key) == 0
                   : linkat(root, draft, root, key, 0) == 0 || errno == EEXIST;
}

static bool publish(const char *draft, const char *key, bool replace)
{
    if (move_draft(draft, key, replace))
        return true;
    if (errno != ENOENT)
        return false;
    LOCK_MUTEX(&folders_mutex);
    return make_folders(key) && move_draft(draft, key, replace);
}

static bool put(const char *key, Bytes contents, bool replace, GError **error)
{
    char unique[RANDOM_LENGTH + 1];
    random_name(unique, RANDOM_LENGTH);
    g_autofree char *draft = g_strconcat(own_drafts, unique, NULL);
    bool stored = (write_draft(draft, contents) && publish(draft, key, replace)) ||
                  fail_store(error, "write", key);
    if (!stored || !replace)
        unlinkat(root, draft, 0);
    return stored;
}

bool objects_put(const char *key, Bytes contents, Durability durability, GError **error)
{
    return put(key, contents, true, error) && settle_change(key, durability, error);
}

bool objects_put_if_absent(const char *key, Bytes contents, GError **error)
{
    return put(key, contents, false, error) && settle_change(key, OBJECT_DURABLE, error);
}

bool objects_remove(const char *key, Durability durability, GError **error)
{
    return unlinkat(root, key, 0) == 0 ? settle_change(key, durability, error)
                                       : fail_lookup(error, "remove", key);
}

bool objects_get(const char *key, size_t limit, Buffer *contents, GError **error)
{
    auto_fd int fd = openat(root, key, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_lookup(error, "read", key);
    if ((uint64_t)status.st_size > limit)
        return fail(error, STATUS_TOO_LARGE, "%s is larger than %zu bytes", key, limit);
    for (size_t left = (size_t)status.st_size; left > 0;) {
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(contents, left), left));
        if (size < 0)
            return fail_store(error, "read", key);
        if (size == 0)
            break;
        buffer_commit(contents, (size_t)size);
        left -= (size_t)size;
    }
    return true;
}

bool objects_size(const char *key, uint64_t *size, GError **error)
{
    struct stat status;
    if (fstatat(root, key, &status, 0) < 0)
        return fail_lookup(error, "examine", key);
    *size = (uint64_t)status.st_size;
    return true;
}

Listing *objects_list(const char *prefix)
{
    Listing *listing = g_new0(Listing, 1);
    listing->prefix = g_strdup(prefix);
    auto_fd int fd = open_folder(prefix);
    if (fd >= 0 && (listing->dir = fdopendir(fd)))
        g_steal_fd(&fd);
    else if (errno != ENOENT)
        listing->failure = errno;
    return listing;
}

const char *listing_next(Listing *listing)
{
    while (listing->dir && !listing->failure) {
        errno = 0;
        const struct dirent *entry = readdir(listing->dir);
        if (!entry) {
            listing->failure = errno;
            break;
        }
        listing->maybe_folder = entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN;
        if (!g_str_equal(entry->d_name, ".") && !g_str_equal(entry->d_name, ".."))
            return entry->d_name;
    }
    return NULL;
}

bool listing_succeeded(const Listing *listing, GError **error)
{
    errno = listing->failure;
    return !listing->failure || fail_store(error, "list", listing->prefix);
}

void listing_free(Listing *listing)
{
    if (listing->dir)
        closedir(listing->dir);
    g_free(listing->prefix);
    g_free(listing);
}

static bool remove_stale_drafts(GError **error)
{
    g_autoptr(Listing) listing = objects_list(".");
    for (const char *name; (name = listing_next(listing));)
        if (g_str_has_prefix(name, DRAFT_PREFIX) && !g_str_has_prefix(name, own_drafts) &&
            unlinkat(root, name, 0) < 0)
            return fail_store(error, "remove", name);
    return listing_succeeded(listing, error);
}

/* Tries each folder that holds no object, the deepest first. The kernel refuses those in use. */
static void remove_empty_folders(const char *prefix)
{
    g_autoptr(GPtrArray) folders = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) bare = g_ptr_array_new();
    g_ptr_array_add(folders, g_strdup(prefix));
    for (unsigned i = 0; i < folders->len; i++) {
        char *folder = folders->pdata[i];
        bool has_objects = false;
        g_autoptr(Listing) listing = objects_list(folder);
        for (const char *name; (name = listing_next(listing));)
            if (listing->maybe_folder)
                g_ptr_array_add(folders, g_build_filename(folder, name, NULL));
            else
                has_objects = true;
        if (!has_objects)
            g_ptr_array_add(bare, folder);
    }
    for (unsigned i = bare->len; i-- > 0;) {
        LOCK_MUTEX(&folders_mutex);
        unlinkat(root, bare->pdata[i], AT_REMOVEDIR);
    }
}

bool objects_tidy(const char *prefix, GError **error)
{
    remove_empty_folders(prefix);
    return remove_stale_drafts(error);
}
