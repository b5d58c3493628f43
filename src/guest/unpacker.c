/*
 * The kernel resolves each member's folder within the root, and the last name is never followed.
 * That folder stays open while members go on in it, as they mostly do.
 *
 * A whiteout hides only what earlier layers made, wherever it stands in its own. So a layer marks
 * each name that it writes.
 */
#include "guest/unpacker.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "guest/path.h"
#include "guest/resource.h"
#include "guest/table.h"

#define NS_PER_SECOND 1000000000
#define MAX_LINKS 40
#define MAX_LAYER_MEMBERS 2000000
#define WRITE_FLAGS (O_WRONLY | O_NOFOLLOW | O_CLOEXEC)

struct Unpacker {
    UnpackerPlan plan;
    Table marks;

    int folder;
    char *folder_path;
    struct stat folder_status; /* when it was opened */

    /* A file stays open for its content. Writing would undo its setuid bit and capabilities. */
    int file;
    GuestMember file_member; /* borrows from `file_record` */
    Buffer file_record;
    uint64_t file_end;
};

static int open_in_root(const Unpacker *unpacker, const char *folder)
{
    struct open_how how = {.flags = O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    long fd;
    do
        fd = syscall(SYS_openat2, unpacker->plan.root, folder, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN);
    return (int)fd;
}

static bool is_folder(const Unpacker *unpacker, const char *path)
{
    auto_close int fd = open_in_root(unpacker, path);
    return fd >= 0;
}

static const char *name_of(const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    return *name ? name : ".";
}

/* Makes the first folder of `path` that is missing, or what a link in its place should lead to. */
static bool make_first_missing(const Unpacker *unpacker, const char *path)
{
    auto_free char *wanted = text_copy(path);
    for (int links = 0; links < MAX_LINKS;) {
        auto_free char *above = path_parent(wanted);
        auto_close int parent = open_in_root(unpacker, above);
        if (parent < 0 && errno == ENOENT) {
            wanted[strlen(above)] = '\0';
            continue;
        }
        const char *name = name_of(wanted);
        if (parent < 0)
            return false;
        if (mkdirat(parent, name, 0755) == 0)
            return fchownat(parent, name, unpacker->plan.uid, unpacker->plan.gid, 0) == 0;

        char target[PATH_MAX] = "";
        if (errno != EEXIST || readlinkat(parent, name, target, sizeof target - 1) < 0)
            return false;
        auto_free char *joined = path_join(target[0] == '/' ? "" : above, target);
        free(wanted);
        wanted = path_resolve("/", joined);
        links++;
    }
    errno = ELOOP;
    return false;
}

/* In a layer, a folder keeps the time that its own member gave it. */
static void leave_folder(Unpacker *unpacker)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, unpacker->folder_status.st_mtim};
    if (unpacker->folder >= 0 && unpacker->plan.layer)
        futimens(unpacker->folder, times);
    descriptor_close(&unpacker->folder);
}

static bool enter_folder_of(Unpacker *unpacker, const char *path)
{
    char *folder = path_parent(path);
    bool same = unpacker->folder >= 0 && strcmp(folder, unpacker->folder_path) == 0;
    free(unpacker->folder_path);
    unpacker->folder_path = folder;
    if (same)
        return true;

    leave_folder(unpacker);
    while ((unpacker->folder = open_in_root(unpacker, folder)) < 0)
        if (errno != ENOENT || !make_first_missing(unpacker, folder))
            return false;
    return fstat(unpacker->folder, &unpacker->folder_status) == 0;
}

static uint64_t mark_of(const struct stat *folder, const char *name)
{
    uint64_t parts[] = {folder->st_ino, table_key_of(bytes_of_text(name))};
    return table_key_of(BYTES(parts, sizeof parts));
}

static void mark(Unpacker *unpacker, const char *name)
{
    if (unpacker->plan.layer)
        table_set(&unpacker->marks, mark_of(&unpacker->folder_status, name), unpacker);
}

static bool is_marked(void *data, int folder, const char *name)
{
    const Unpacker *unpacker = data;
    struct stat status;
    return fstat(folder, &status) == 0 && table_get(&unpacker->marks, mark_of(&status, name));
}

/* As Docker does, this passes over attributes that the file system has no place for. */
static bool set_attributes(int fd, Bytes list)
{
    for (GuestAttribute attribute; message_list_next(&guest_attribute_schema, &list, &attribute);)
        if (fsetxattr(fd, attribute.name, attribute.value.data, attribute.value.size, 0) < 0 &&
            errno != EOPNOTSUPP)
            return false;
    return true;
}

static struct timespec time_of(const GuestMember *member)
{
    int64_t time = member->modified_ns > 0 ? member->modified_ns : 0;
    return (struct timespec){time / NS_PER_SECOND, time % NS_PER_SECOND};
}

/* The owner comes first, since a change of it clears the setuid bit and capabilities. */
static bool describe_open(int fd, const GuestMember *member)
{
    return fchown(fd, member->uid, member->gid) == 0 && fchmod(fd, member->mode & ALLPERMS) == 0 &&
           set_attributes(fd, member->attributes) &&
           futimens(fd, (struct timespec[]){time_of(member), time_of(member)}) == 0;
}

static bool describe_named(int folder, const char *name, const GuestMember *member)
{
    return fchownat(folder, name, member->uid, member->gid, AT_SYMLINK_NOFOLLOW) == 0 &&
           (S_ISLNK(member->mode) || fchmodat(folder, name, member->mode & ALLPERMS, 0) == 0) &&
           utimensat(folder, name, (struct timespec[]){time_of(member), time_of(member)},
                     AT_SYMLINK_NOFOLLOW) == 0;
}

static bool close_file(Unpacker *unpacker, Failure *failure)
{
    auto_close int fd = descriptor_take(&unpacker->file);
    const GuestMember *member = &unpacker->file_member;
    return fd < 0 ||
           ((unpacker->file_end == member->size || ftruncate(fd, (off_t)member->size) == 0) &&
            describe_open(fd, member)) ||
           failure_from_errno(failure, "cannot unpack '%s'", member->path);
}

static bool write_content(Unpacker *unpacker, const GuestMember *member, Failure *failure)
{
    if (unpacker->file < 0)
        return failure_set(failure, STATUS_INVALID, "content came before its file");
    unpacker->file_end = member->offset;
    for (Bytes rest = member->data; rest.size > 0;) {
        ssize_t written = pwrite(unpacker->file, rest.data, rest.size, (off_t)unpacker->file_end);
        if (written <= 0)
            return failure_from_errno(failure, "cannot unpack '%s'", unpacker->file_member.path);
        rest = bytes_after(rest, (size_t)written);
        unpacker->file_end += (size_t)written;
    }
    return true;
}

static bool open_file(Unpacker *unpacker, const char *name, int flags, const GuestMember *member)
{
    unpacker->file = openat(unpacker->folder, name, WRITE_FLAGS | flags, 0600);
    unpacker->file_end = 0;
    buffer_consume(&unpacker->file_record, buffer_size(&unpacker->file_record));
    Bytes record = message_encode(&guest_member_schema, member, &unpacker->file_record);
    return unpacker->file >= 0 &&
           message_decode(&guest_member_schema, record, &unpacker->file_member);
}

static bool link_to_member(const Unpacker *unpacker, const char *name, const char *member)
{
    auto_free char *target = path_join(unpacker->plan.destination, member);
    auto_free char *above = path_parent(target);
    auto_close int folder = open_in_root(unpacker, above);
    return folder >= 0 && linkat(folder, name_of(target), unpacker->folder, name, 0) == 0;
}

static bool describe_folder(const Unpacker *unpacker, const char *name, const GuestMember *member)
{
    auto_close int fd = openat(unpacker->folder, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd >= 0 && describe_open(fd, member);
}

/* Fails with EEXIST if anything has the name. */
static bool create(Unpacker *unpacker, const char *name, const GuestMember *member)
{
    int folder = unpacker->folder;
    if (member->kind == MEMBER_HARD_LINK)
        return link_to_member(unpacker, name, member->target);
    if (S_ISREG(member->mode))
        return open_file(unpacker, name, O_CREAT | O_EXCL, member);
    if (S_ISDIR(member->mode))
        return mkdirat(folder, name, 0700) == 0 && describe_folder(unpacker, name, member);
    int made = S_ISLNK(member->mode) ? symlinkat(member->target, folder, name)
                                     : mknodat(folder, name, member->mode, member->device);
    return made == 0 && describe_named(folder, name, member);
}

static bool replace(Unpacker *unpacker, const char *path, const GuestMember *member)
{
    const char *name = name_of(path);
    bool layer = unpacker->plan.layer;
    struct stat old;
    if (fstatat(unpacker->folder, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    if (S_ISDIR(member->mode) && (layer ? S_ISDIR(old.st_mode) : is_folder(unpacker, path)))
        return !layer || describe_folder(unpacker, name, member);
    if (S_ISDIR(old.st_mode) && !layer) {
        errno = EISDIR;
        return false;
    }

    if (!path_prune(unpacker->folder, name, &(PathFilter){0}))
        return false;
    bool created = create(unpacker, name, member);
    if (created || errno != EEXIST)
        return created;
    /* It is a mount point, such as /etc/hosts, which can take new content but no other form. */
    return !S_ISREG(old.st_mode) || !S_ISREG(member->mode) || member->kind == MEMBER_HARD_LINK ||
           open_file(unpacker, name, O_TRUNC, member);
}

static bool apply(Unpacker *unpacker, const char *path, const GuestMember *member)
{
    const PathFilter keep_own = {is_marked, unpacker};
    const char *name = member->kind == MEMBER_OPAQUE ? "." : name_of(path);
    if (member->kind == MEMBER_WHITEOUT) {
        auto_free char *above = path_parent(path);
        return !is_folder(unpacker, above) ||
               (enter_folder_of(unpacker, path) && path_prune(unpacker->folder, name, &keep_own));
    }
    if (!enter_folder_of(unpacker, path))
        return false;
    mark(unpacker, name);
    if (member->kind == MEMBER_OPAQUE)
        return path_prune(unpacker->folder, name, &keep_own);
    return create(unpacker, name, member) || (errno == EEXIST && replace(unpacker, path, member));
}

static bool add_member(Unpacker *unpacker, GuestMember *member, Failure *failure)
{
    const UnpackerPlan *plan = &unpacker->plan;
    if (member->kind == MEMBER_CONTENT)
        return write_content(unpacker, member, failure);
    if (!close_file(unpacker, failure))
        return false;
    if (unpacker->marks.count > MAX_LAYER_MEMBERS)
        return failure_set(failure, STATUS_TOO_LARGE, "a layer may have at most %d members",
                           MAX_LAYER_MEMBERS);
    if (!plan->layer) {
        member->uid = plan->uid;
        member->gid = plan->gid;
    }

    bool renamed = member->alone && !is_folder(unpacker, plan->destination);
    auto_free char *joined = path_join(plan->destination, renamed ? "" : member->path);
    auto_free char *path = path_resolve("/", joined);
    return apply(unpacker, path, member) || failure_from_errno(failure, "cannot unpack '%s'", path);
}

bool unpacker_add(Unpacker *unpacker, Bytes members, Failure *failure)
{
    for (GuestMember member; message_list_next(&guest_member_schema, &members, &member);)
        if (!add_member(unpacker, &member, failure))
            return false;
    return members.size == 0 || failure_set(failure, STATUS_INVALID, "a member is malformed");
}

bool unpacker_finish(Unpacker *unpacker, Failure *failure)
{
    leave_folder(unpacker);
    return close_file(unpacker, failure);
}

Unpacker *unpacker_new(const UnpackerPlan *plan)
{
    Unpacker *unpacker = NEW(Unpacker);
    *unpacker = (Unpacker){.plan = *plan, .folder = -1, .file = -1};
    return unpacker;
}

void unpacker_free(Unpacker *unpacker)
{
    if (!unpacker)
        return;
    descriptor_close(&unpacker->file);
    descriptor_close(&unpacker->folder);
    descriptor_close(&unpacker->plan.root);
    table_clear(&unpacker->marks);
    buffer_clear(&unpacker->file_record);
    free(unpacker->folder_path);
    free(unpacker);
}
