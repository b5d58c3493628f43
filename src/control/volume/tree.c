#include "control/volume/tree.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "control/volume/content.h"
#include "control/volume/inode.h"

#define MAX_LINKS 65000
#define MAX_DEPTH (PATH_MAX / 2)

bool tree_check_name(const char *name, GError **error)
{
    if (!*name || strchr(name, '/') || g_str_equal(name, ".") || g_str_equal(name, ".."))
        return volume_refuse(error, EINVAL);
    return strlen(name) <= NAME_MAX || volume_refuse(error, ENAMETOOLONG);
}

/* The folder, and what has the name in it. */
typedef struct {
    Inode folder, occupant;
} Place;

static bool find_place(const Change *change, uint64_t folder, const char *name, Place *place,
                       GError **error)
{
    if (!tree_check_name(name, error) || !inode_get(&change->volume, folder, &place->folder, error))
        return false;
    if (!S_ISDIR(place->folder.stat.mode))
        return volume_refuse(error, ENOTDIR);
    if (place->folder.stat.links == 0)
        return volume_refuse(error, ESTALE);
    return inode_lookup(&change->volume, folder, name, &place->occupant, error);
}

static bool find_existing(const Change *change, Place *place, GError **error)
{
    return find_place(change, change->request->inode, change->request->name, place, error) &&
           (place->occupant.stat.inode || volume_refuse(error, ENOENT));
}

static void add_hold(Change *change, uint64_t inode)
{
    if (change->sandbox)
        CHANGE_ADD(change, "INSERT INTO volume_holds VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
                   DB_NUMBER_OF(inode), DB_TEXT_OF(change->sandbox));
}

static bool is_open(const VolumeRequest *request, uint64_t inode)
{
    for (size_t at = 0; at + sizeof inode <= request->data.size; at += sizeof inode)
        if (memcmp(request->data.data + at, &inode, sizeof inode) == 0)
            return true;
    return false;
}

static void drop_link(Change *change, Inode *inode)
{
    change->subject = inode->stat.inode;
    if (--inode->stat.links > 0) {
        change->volume.files--;
    } else {
        inode->due_ms = change_time_ms(change) + INODE_REMOVAL_GRACE_MS;
        if (is_open(change->request, inode->stat.inode))
            add_hold(change, inode->stat.inode);
    }
    inode_update(change, inode);
}

/* Whether it may go, for one who means a folder, or who does not. */
static bool check_removable(const Change *change, const Inode *inode, bool folder, GError **error)
{
    if (S_ISDIR(inode->stat.mode) != folder)
        return volume_refuse(error, folder ? ENOTDIR : EISDIR);
    auto_buffer Buffer entries = {0};
    return !folder || (inode_list(&change->volume, inode->stat.inode, 0, 1, &entries, error) &&
                       (buffer_size(&entries) == 0 || volume_refuse(error, ENOTEMPTY)));
}

static bool give_new_name(Change *change, Inode *inode, Place *place, GError **error)
{
    const VolumeRequest *request = change->request;
    if (place->occupant.stat.inode) {
        if (!(request->flags & VOLUME_REPLACE))
            return volume_refuse(error, EEXIST);
        if (!check_removable(change, &place->occupant, S_ISDIR(inode->stat.mode), error))
            return false;
        drop_link(change, &place->occupant);
    }
    inode->parent = request->new_parent;
    inode_add_name(change, request->new_parent, request->new_name, inode->stat.inode);
    inode_update(change, inode);
    return true;
}

/* Each name counts as a file, or hard links would be without bound. */
static bool count_file(Change *change, GError **error)
{
    return ++change->volume.files <= volume_usage(&change->volume).max_files ||
           volume_refuse(error, ENOSPC);
}

static bool check_kind(const VolumeRequest *request, GError **error)
{
    uint32_t mode = request->stat.mode;
    Bytes target = request->data;
    if (S_ISLNK(mode))
        return (target.size > 0 && target.size < PATH_MAX &&
                !memchr(target.data, 0, target.size)) ||
               volume_refuse(error, ENAMETOOLONG);
    return (target.size == 0 &&
            (S_ISREG(mode) || S_ISDIR(mode) || S_ISFIFO(mode) || S_ISSOCK(mode))) ||
           volume_refuse(error, EPERM);
}

bool tree_make(Change *change, void *unused, GError **error)
{
    const VolumeRequest *request = change->request;
    const VolumeStat *wish = &request->stat;
    bool named = *request->name || !S_ISREG(wish->mode);
    Inode inode = {
        {.mode = wish->mode & (S_IFMT | ALLPERMS), wish->uid, wish->gid, named, request->data.size},
        .parent = request->inode};
    Place place = {0};
    if (!check_kind(request, error) ||
        (named && !find_place(change, request->inode, request->name, &place, error)))
        return false;
    if (place.occupant.stat.inode)
        return volume_refuse(error, EEXIST);
    if (!count_file(change, error))
        return false;

    if (place.folder.stat.mode & S_ISGID) {
        inode.stat.gid = place.folder.stat.gid;
        inode.stat.mode |= S_ISDIR(wish->mode) ? S_ISGID : 0;
    }
    inode_note_use(change, &inode);
    inode_insert(change, &inode, request->data);
    if (named)
        inode_add_name(change, request->inode, request->name, inode.stat.inode);
    change->subject = inode.stat.inode;
    return true;
}

bool tree_link(Change *change, void *unused, GError **error)
{
    const VolumeRequest *request = change->request;
    Inode inode;
    Place place;
    if (!inode_get(&change->volume, request->inode, &inode, error) ||
        !find_place(change, request->new_parent, request->new_name, &place, error))
        return false;
    if (S_ISDIR(inode.stat.mode))
        return volume_refuse(error, EPERM);
    if (place.occupant.stat.inode == request->inode)
        return volume_refuse(error, EEXIST);
    if (++inode.stat.links > MAX_LINKS)
        return volume_refuse(error, EMLINK);
    inode.due_ms = 0;
    if ((inode.stat.links > 1 && !count_file(change, error)) ||
        !give_new_name(change, &inode, &place, error))
        return false;
    change->subject = request->inode;
    return true;
}

/* The collector takes a folder apart once it has no name. */
bool tree_remove(Change *change, void *unused, GError **error)
{
    const VolumeRequest *request = change->request;
    Place place;
    if (!find_existing(change, &place, error) ||
        !(request->flags & VOLUME_RECURSIVE ||
          check_removable(change, &place.occupant, request->flags & VOLUME_FOLDER, error)))
        return false;
    inode_remove_name(change, request->inode, request->name);
    drop_link(change, &place.occupant);
    return true;
}

static bool check_outside(const Change *change, Inode folder, uint64_t moved, GError **error)
{
    for (unsigned depth = 0; folder.stat.inode != VOLUME_ROOT; depth++) {
        if (folder.stat.inode == moved)
            return volume_refuse(error, EINVAL);
        if (depth == MAX_DEPTH)
            return volume_refuse(error, ENAMETOOLONG);
        if (!inode_get(&change->volume, folder.parent, &folder, error))
            return false;
    }
    return true;
}

bool tree_rename(Change *change, void *unused, GError **error)
{
    const VolumeRequest *request = change->request;
    Place from, to;
    if (!find_existing(change, &from, error) ||
        !find_place(change, request->new_parent, request->new_name, &to, error))
        return false;
    Inode *moved = &from.occupant;
    if (moved->stat.inode == to.occupant.stat.inode)
        return true;
    if (S_ISDIR(moved->stat.mode) && !check_outside(change, to.folder, moved->stat.inode, error))
        return false;
    inode_remove_name(change, request->inode, request->name);
    return give_new_name(change, moved, &to, error);
}

bool tree_set(Change *change, void *unused, GError **error)
{
    const VolumeStat *wish = &change->request->stat;
    uint32_t flags = change->request->flags;
    Inode inode;
    if (!inode_get(&change->volume, change->request->inode, &inode, error) ||
        (flags & VOLUME_SET_SIZE && !content_resize(change, &inode, wish->size, error)))
        return false;
    if (flags & VOLUME_SET_MODE)
        inode.stat.mode = (inode.stat.mode & S_IFMT) | (wish->mode & ALLPERMS);
    if (flags & VOLUME_SET_UID)
        inode.stat.uid = wish->uid;
    if (flags & VOLUME_SET_GID)
        inode.stat.gid = wish->gid;
    if (flags & VOLUME_SET_ACCESSED)
        inode.stat.accessed_ns = wish->accessed_ns;
    if (flags & VOLUME_SET_MODIFIED)
        inode.stat.modified_ns = wish->modified_ns;
    inode_update(change, &inode);
    change->subject = inode.stat.inode;
    return true;
}

bool tree_hold(Change *change, void *unused, GError **error)
{
    Inode inode;
    if (!inode_get(&change->volume, change->request->inode, &inode, error))
        return false;
    if (inode.stat.links == 0)
        add_hold(change, inode.stat.inode);
    return true;
}

bool tree_release(Change *change, void *unused, GError **error)
{
    uint64_t inode = change->request->inode;
    /* Others may still read what a sandbox has closed. The API releases only a failed upload. */
    int64_t due_ms = change_time_ms(change) + (change->sandbox ? INODE_REMOVAL_GRACE_MS : 0);
    if (change->sandbox)
        CHANGE_ADD(change,
                   "DELETE FROM volume_holds WHERE volume = ?1 AND inode = ?2 AND sandbox = ?3",
                   DB_NUMBER_OF(inode), DB_TEXT_OF(change->sandbox));
    CHANGE_ADD(
        change,
        "UPDATE volume_inodes SET due_ms = ?3 WHERE volume = ?1 AND inode = ?2 AND links = 0",
        DB_NUMBER_OF(inode), DB_NUMBER_OF(due_ms));
    return true;
}
