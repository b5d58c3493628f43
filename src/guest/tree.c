/*
 * A new folder can be filled before it is watched. So it is watched first and then scanned, and
 * what the scan finds is reported as made: an event may come twice, but none is missed.
 *
 * Folders know only their parent and name. inotify gives the same number to the same folder under
 * any path, which is how one that was renamed is recognised.
 */
#include "guest/tree.h"

#include <sys/inotify.h>

#include "guest/entry.h"
#include "guest/file.h"
#include "guest/list.h"
#include "guest/path.h"
#include "guest/table.h"

#define EVENTS \
    (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF)
#define BATCH_SIZE (64 * KIB)
#define MAX_BATCH_SIZE (8 * MIB)
#define READ_SIZE (16 * KIB)

typedef struct Folder {
    int number;
    struct Folder *parent;
    char *name;
    List children;
    Link sibling, unscanned;
    bool fresh; /* what it holds is news */
} Folder;

struct Tree {
    int fd;
    char *path;
    bool recursive, with_entries;
    Folder root;
    Table folders;
    List unscanned;
    /* The second half of an upload's rename has this cookie. */
    uint32_t upload_cookie;
    bool upload_creates;

    /* Only during a call. There is no batch during the first scan. */
    Buffer *batch;
    Failure *failure;
};

static const struct {
    uint32_t mask;
    GuestEventKind kind;
} kinds[] = {
    {IN_CREATE | IN_MOVED_TO, GUEST_EVENT_CREATE},
    {IN_MODIFY, GUEST_EVENT_WRITE},
    {IN_DELETE | IN_DELETE_SELF, GUEST_EVENT_REMOVE},
    {IN_MOVED_FROM | IN_MOVE_SELF, GUEST_EVENT_RENAME},
    {IN_ATTRIB, GUEST_EVENT_CHMOD},
};

/* The path of `name` in `folder`, from the root. */
static char *relative_path(const Folder *folder, const char *name)
{
    char *path = text_copy(name);
    for (; folder->parent; folder = folder->parent) {
        auto_free char *below = path;
        path = path_join(folder->name, below);
    }
    return path;
}

static char *absolute_path(const Tree *tree, const Folder *folder, const char *name)
{
    auto_free char *relative = relative_path(folder, name);
    return path_join(tree->path, relative);
}

static void overflow(Tree *tree)
{
    failure_set(tree->failure, STATUS_OVERRUN, "too many changes at once: events were lost");
}

static void report(Tree *tree, GuestEventKind kind, const Folder *folder, const char *name)
{
    auto_free char *relative = relative_path(folder, name);
    auto_buffer Buffer entry = {0};
    auto_buffer Buffer encoded = {0};
    if (tree->with_entries && kind != GUEST_EVENT_REMOVE && kind != GUEST_EVENT_RENAME) {
        auto_free char *path =
            strcmp(name, ".") == 0 ? text_copy(tree->path) : path_join(tree->path, relative);
        Failure gone;
        entry_describe(path, &entry, &gone);
    }
    GuestEvent event = {kind, relative, buffer_bytes(&entry)};
    if (buffer_size(tree->batch) < MAX_BATCH_SIZE)
        batch_add(tree->batch, message_encode(&guest_event_schema, &event, &encoded));
    else
        overflow(tree);
}

static int add_watch(const Tree *tree, const char *path, uint32_t flags)
{
    return inotify_add_watch(tree->fd, path, EVENTS | IN_ONLYDIR | IN_EXCL_UNLINK | flags);
}

static void drop_leaf(Tree *tree, Folder *folder, bool unwatch)
{
    if (unwatch)
        inotify_rm_watch(tree->fd, folder->number);
    table_remove(&tree->folders, (uint64_t)folder->number, folder);
    link_remove(&folder->sibling);
    link_remove(&folder->unscanned);
    free(folder->name);
    free(folder);
}

static void drop_children(Tree *tree, Folder *top, bool unwatch)
{
    for (Folder *folder = top; folder != top || top->children.first;) {
        if (folder->children.first) {
            folder = LIST_HEAD_ITEM(&folder->children, Folder, sibling);
        } else {
            Folder *leaf = folder;
            folder = leaf->parent;
            drop_leaf(tree, leaf, unwatch);
        }
    }
}

static bool is_within(const Folder *folder, const Folder *top)
{
    while (folder && folder != top)
        folder = folder->parent;
    return folder != NULL;
}

/* Watches a folder that is new, or moves one that is known. Either way it is to be scanned. */
static void adopt(Tree *tree, Folder *parent, const char *name)
{
    auto_free char *path = absolute_path(tree, parent, name);
    int number = add_watch(tree, path, IN_DONT_FOLLOW);
    if (number < 0) {
        if (errno == ENOSPC || errno == ENOMEM)
            failure_set(tree->failure, STATUS_EXHAUSTED, "too many folders are watched");
        return;
    }

    Folder *folder = table_get(&tree->folders, (uint64_t)number);
    if (!folder) {
        folder = NEW(Folder);
        *folder = (Folder){.number = number, .fresh = tree->batch != NULL};
        table_set(&tree->folders, (uint64_t)number, folder);
    } else if (is_within(parent, folder)) {
        return;
    }
    free(folder->name);
    folder->name = text_copy(name);
    folder->parent = parent;
    list_append(&parent->children, &folder->sibling);
    list_append(&tree->unscanned, &folder->unscanned);
}

static bool is_upload(const char *name)
{
    return strncmp(name, UPLOAD_PREFIX, strlen(UPLOAD_PREFIX)) == 0;
}

static void scan(Tree *tree, Folder *folder)
{
    link_remove(&folder->unscanned);
    auto_free char *path = absolute_path(tree, folder, "");
    DIR *listing = opendir(path);
    if (!listing)
        return;
    for (const struct dirent *entry; !tree->failure->status && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (!path_is_child(name) || is_upload(name))
            continue;
        auto_free char *child = path_join(path, name);
        struct stat status;
        if (folder->fresh)
            report(tree, GUEST_EVENT_CREATE, folder, name);
        if (path_entry_is_folder(child, entry))
            adopt(tree, folder, name);
        else if (folder->fresh && lstat(child, &status) == 0 && S_ISREG(status.st_mode) &&
                 status.st_size > 0)
            report(tree, GUEST_EVENT_WRITE, folder, name);
    }
    closedir(listing);
    folder->fresh = false;
}

/* A folder's parent reports what happens to it. All that is left is to notice that it has gone. */
static void follow_folder(Tree *tree, Folder *folder, uint32_t mask)
{
    if (mask & IN_MOVE_SELF) {
        auto_free char *path = absolute_path(tree, folder->parent, folder->name);
        if (add_watch(tree, path, IN_DONT_FOLLOW) == folder->number)
            return;
    } else if (!(mask & IN_IGNORED)) {
        return;
    }
    drop_children(tree, folder, true);
    drop_leaf(tree, folder, mask & IN_MOVE_SELF);
}

/* A file with no name, as an upload is at first, shows as '#' and its inode number. */
static bool is_nameless(const Tree *tree, const Folder *folder, const char *name)
{
    if (name[0] != '#' || name[1 + strspn(name + 1, "0123456789")] != '\0')
        return false;
    auto_free char *path = absolute_path(tree, folder, name);
    struct stat status;
    return lstat(path, &status) < 0;
}

/* An upload is shown as what it stands for: a write to its final name. */
static bool translate_upload(Tree *tree, const Folder *folder, const struct inotify_event *event)
{
    if (is_upload(event->name)) {
        if (event->mask & IN_MOVED_FROM) {
            tree->upload_cookie = event->cookie;
            tree->upload_creates = event->name[strlen(UPLOAD_PREFIX)] == UPLOAD_CREATES;
        }
        return true;
    }
    if (!(event->mask & IN_MOVED_TO) || event->cookie != tree->upload_cookie)
        return (event->mask & (IN_ATTRIB | IN_MODIFY)) && is_nameless(tree, folder, event->name);
    if (tree->upload_creates)
        report(tree, GUEST_EVENT_CREATE, folder, event->name);
    report(tree, GUEST_EVENT_WRITE, folder, event->name);
    return true;
}

static void translate(Tree *tree, const struct inotify_event *event)
{
    if (event->mask & IN_Q_OVERFLOW)
        overflow(tree);
    Folder *folder = table_get(&tree->folders, (uint64_t)event->wd);
    if (!folder || (event->len > 0 && translate_upload(tree, folder, event)))
        return;
    if (event->len == 0 && folder->parent) {
        follow_folder(tree, folder, event->mask);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (event->mask & kinds[i].mask)
            report(tree, kinds[i].kind, folder, event->len > 0 ? event->name : ".");
    if (tree->recursive && (event->mask & IN_ISDIR) && (event->mask & (IN_CREATE | IN_MOVED_TO)))
        adopt(tree, folder, event->name);
}

/* Returns false if there was nothing to do. */
static bool step(Tree *tree)
{
    if (tree->unscanned.first) {
        scan(tree, LIST_HEAD_ITEM(&tree->unscanned, Folder, unscanned));
        return true;
    }
    _Alignas(struct inotify_event) char events[READ_SIZE];
    ssize_t size = read(tree->fd, events, sizeof events);
    for (ssize_t offset = 0; offset < size && !tree->failure->status;) {
        const struct inotify_event *event = (const struct inotify_event *)(events + offset);
        translate(tree, event);
        offset += (ssize_t)(sizeof *event + event->len);
    }
    return size > 0;
}

bool tree_collect(Tree *tree, Buffer *batch, Failure *failure)
{
    tree->batch = batch;
    tree->failure = failure;
    while (!failure->status && step(tree))
        if (buffer_size(batch) >= BATCH_SIZE)
            return true;
    return false;
}

Tree *tree_new(const char *path, bool recursive, bool with_entries, Failure *failure)
{
    Tree *tree = NEW(Tree);
    *tree = (Tree){.fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
                   .path = text_copy(path),
                   .recursive = recursive,
                   .with_entries = with_entries,
                   .failure = failure};
    if (tree->fd < 0 || (tree->root.number = add_watch(tree, path, 0)) < 0)
        failure_from_errno(failure, "cannot watch '%s'", path);
    table_set(&tree->folders, (uint64_t)tree->root.number, &tree->root);
    if (recursive)
        list_append(&tree->unscanned, &tree->root.unscanned);
    while (tree->unscanned.first && !failure->status)
        step(tree);
    if (!failure->status)
        return tree;
    tree_free(tree);
    return NULL;
}

void tree_free(Tree *tree)
{
    descriptor_close(&tree->fd);
    drop_children(tree, &tree->root, false);
    table_clear(&tree->folders);
    free(tree->path);
    free(tree);
}

int tree_descriptor(const Tree *tree)
{
    return tree->fd;
}
