#include "control/image/members.h"

#include <archive.h>
#include <sys/stat.h>

#include "base/error.h"
#include "control/image/tar.h"
#include "wire/channel.h"
#include "wire/guest.h"

#define NS_PER_SECOND 1000000000
#define MAX_SECONDS (INT64_MAX / NS_PER_SECOND - 1)
/* What a member of the kind MEMBER_CONTENT adds to its data, at most. */
#define CONTENT_OVERHEAD 32

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_NAME ".wh..wh..opq"
#define WILDCARDS "*?[{"

typedef struct {
    Tar *tar;
    const UnpackCopy *copy;
    char *source, *fixed_part; /* of a copy: its source, and the folder before any wildcard */
    bool matched;
    MemberSink sink;
    Buffer batch;
} Sender;

static void sender_clear(Sender *sender)
{
    g_clear_pointer(&sender->tar, tar_free);
    g_free(sender->source);
    g_free(sender->fixed_part);
    buffer_clear(&sender->batch);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sender, sender_clear)

static bool flush(Sender *sender, GError **error)
{
    Bytes batch = buffer_bytes(&sender->batch);
    bool sent = batch.size == 0 || sender->sink.send(batch, sender->sink.data, error);
    buffer_consume(&sender->batch, batch.size);
    return sent;
}

static bool add_member(Sender *sender, const GuestMember *member, GError **error)
{
    auto_buffer Buffer list = {0};
    Bytes record = message_list_add(&guest_member_schema, member, &list);
    if (record.size > CHANNEL_CHUNK)
        return fail(error, STATUS_TOO_LARGE, "the name and attributes of \"%.200s\" exceed %zu KiB",
                    member->path, CHANNEL_CHUNK / KIB);
    if (buffer_size(&sender->batch) + record.size > CHANNEL_CHUNK && !flush(sender, error))
        return false;
    buffer_append(&sender->batch, record);
    return true;
}

static bool add_content(Sender *sender, GError **error)
{
    Bytes rest;
    for (uint64_t offset; tar_read(sender->tar, &rest, &offset, error);) {
        if (rest.size == 0)
            return true;
        while (rest.size > 0) {
            if (buffer_size(&sender->batch) + CONTENT_OVERHEAD >= CHANNEL_CHUNK &&
                !flush(sender, error))
                return false;
            size_t room = CHANNEL_CHUNK - CONTENT_OVERHEAD - buffer_size(&sender->batch);
            GuestMember piece = {MEMBER_CONTENT, BYTES(rest.data, MIN(rest.size, room)), offset};
            message_list_add(&guest_member_schema, &piece, &sender->batch);
            offset += piece.data.size;
            rest = bytes_after(rest, piece.data.size);
        }
    }
    return false;
}

/* The others belong to the machine that made the layer. */
static Bytes list_attributes(struct archive_entry *entry, Buffer *list)
{
    const char *name;
    const void *value;
    size_t size;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
        if (g_str_has_prefix(name, "user.") || g_str_has_prefix(name, "system.posix_acl_") ||
            g_str_equal(name, "security.capability"))
            message_list_add(&guest_attribute_schema, &(GuestAttribute){name, BYTES(value, size)},
                             list);
    return buffer_bytes(list);
}

static GuestMember describe(struct archive_entry *entry)
{
    const char *hard_link = archive_entry_hardlink(entry);
    int64_t seconds = CLAMP(archive_entry_mtime(entry), 0, MAX_SECONDS);
    return (GuestMember){
        .kind = hard_link ? MEMBER_HARD_LINK : MEMBER_NODE,
        .mode = hard_link ? S_IFREG : archive_entry_mode(entry),
        .uid = (uint32_t)archive_entry_uid(entry),
        .gid = (uint32_t)archive_entry_gid(entry),
        .modified_ns = seconds * NS_PER_SECOND + archive_entry_mtime_nsec(entry),
        .size = (uint64_t)archive_entry_size(entry),
        .target = hard_link ? hard_link : archive_entry_symlink(entry),
        .device = archive_entry_rdev(entry),
    };
}

static const char *last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Turns a whiteout's path into that of what it hides. */
static bool adapt_to_layer(GuestMember *member, char *path, GError **error)
{
    char *name = path + (last_name(path) - path);
    /* The root keeps its own mode, as in a container. */
    member->path = *path ? path : NULL;
    if (g_str_equal(name, OPAQUE_NAME)) {
        member->kind = MEMBER_OPAQUE;
    } else if (g_str_has_prefix(name, WHITEOUT_PREFIX)) {
        const char *hidden = name + strlen(WHITEOUT_PREFIX);
        if (!*hidden || g_str_equal(hidden, ".") || g_str_equal(hidden, ".."))
            return fail(error, STATUS_INVALID, "the whiteout \"%s\" names no file", path);
        member->kind = MEMBER_WHITEOUT;
        memmove(name, hidden, strlen(hidden) + 1);
    }
    return true;
}

/* What follows `folder` in `path`, or NULL if it is not within it. */
static const char *within(const char *folder, const char *path)
{
    size_t length = strlen(folder);
    if (strncmp(path, folder, length) != 0 || (length && path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

/* A name such as "[id].js" is first taken as it stands. */
static const char *within_source(const Sender *sender, const char *path)
{
    const char *rest = within(sender->source, path);
    return rest ? rest : within(sender->fixed_part, path);
}

/* Leaves the member without a path if the copy passes over it. */
static bool adapt_to_copy(Sender *sender, GuestMember *member, const char *path, GError **error)
{
    const UnpackCopy *copy = sender->copy;
    member->path = within_source(sender, path);
    if (!member->path)
        return true;
    sender->matched = true;
    if (!*member->path && !S_ISDIR(member->mode)) {
        member->path = last_name(path);
        member->alone = !g_str_has_suffix(copy->destination, "/");
    }
    if (copy->set_mode)
        member->mode = (member->mode & S_IFMT) | (copy->mode & ALLPERMS);
    return member->kind != MEMBER_HARD_LINK ||
           (member->target = within_source(sender, member->target)) ||
           fail(error, STATUS_INVALID, "\"%s\" is a hard link to a file that is not copied", path);
}

static bool add_entry(Sender *sender, struct archive_entry *entry, GError **error)
{
    GuestMember member = describe(entry);
    auto_buffer Buffer attributes = {0};
    g_autofree char *path = tar_clean_path(archive_entry_pathname(entry), error);
    bool linked = path && member.kind == MEMBER_HARD_LINK;
    g_autofree char *target = linked ? tar_clean_path(member.target, error) : NULL;
    if (!path || (linked && !target))
        return false;
    if (linked)
        member.target = target;
    if (!sender->copy)
        member.attributes = list_attributes(entry, &attributes);
    if (!(sender->copy ? adapt_to_copy(sender, &member, path, error)
                       : adapt_to_layer(&member, path, error)))
        return false;
    if (!member.path)
        return true;
    return add_member(sender, &member, error) &&
           (member.kind != MEMBER_NODE || !S_ISREG(member.mode) || add_content(sender, error));
}

static char *fixed_part_of(const char *source)
{
    const char *end = source + strcspn(source, WILDCARDS);
    while (*end && end > source && *end != '/')
        end--;
    return g_strndup(source, (size_t)(end - source));
}

bool members_send(Source plain, const UnpackCopy *copy, MemberSink sink, GError **error)
{
    g_auto(Sender) sender = {tar_open(plain, false, error), copy, .sink = sink};
    if (!sender.tar || (copy && !(sender.source = tar_clean_path(copy->source, error))))
        return false;
    sender.fixed_part = copy ? fixed_part_of(sender.source) : NULL;

    for (struct archive_entry *entry; tar_next(sender.tar, &entry, error);) {
        if (!entry && copy && *sender.source && !sender.matched)
            return fail(error, STATUS_NOT_FOUND, "the uploaded files hold no \"%s\"", copy->source);
        if (!entry)
            return flush(&sender, error);
        if (!add_entry(&sender, entry, error))
            return false;
    }
    return false;
}
