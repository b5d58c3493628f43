/*
 * The kernel checks permissions, and keeps names and attributes for a second. An open always asks
 * the host and drops cached pages, and a close waits for the host: close-to-open consistency.
 */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "guest/volume_file.h"
#include "guest/volume_request.h"

#define CACHE_SECONDS 1
#define PAGE (4 * KIB)
#define NS_PER_SECOND 1000000000
/* A file handle is 0 if it only reads. A writer's is unique, and has this bit if it appends. */
#define HANDLE_APPENDS 1
/* A folder's offsets 1 and 2 are those of "." and "..". */
#define DOTS 2

#define ARGUMENTS(request, type) ((const struct type *)((request)->header + 1))
#define NAME(request) ((const char *)((request)->header + 1))
#define NAME_AFTER(arguments) ((const char *)((arguments) + 1))
#define REPLY(request, value) fuse_reply(request, BYTES(&(value), sizeof(value)))

static VolumeFile *file_of(const FuseRequest *request)
{
    return volume_file_find(request->server, request->header->nodeid);
}

static bool failed(FuseRequest *request, const VolumeReply *reply)
{
    if (reply->error)
        fuse_fail(request, (int)reply->error);
    return reply->error;
}

static void split_time(int64_t time_ns, uint64_t *seconds, uint32_t *nanoseconds)
{
    int64_t rest = (time_ns % NS_PER_SECOND + NS_PER_SECOND) % NS_PER_SECOND;
    *seconds = (uint64_t)((time_ns - rest) / NS_PER_SECOND);
    *nanoseconds = (uint32_t)rest;
}

static int64_t join_time(uint64_t given, uint32_t nanoseconds)
{
    const int64_t limit = INT64_MAX / NS_PER_SECOND - 1, seconds = (int64_t)given;
    return (seconds > limit    ? limit
            : seconds < -limit ? -limit
                               : seconds) *
               NS_PER_SECOND +
           nanoseconds;
}

static struct fuse_attr attributes_of(const FuseRequest *request, const VolumeStat *stat)
{
    struct fuse_attr attributes = {.ino = stat->inode,
                                   .size = stat->size,
                                   .mode = stat->mode,
                                   .nlink = stat->links,
                                   .uid = stat->uid,
                                   .gid = stat->gid,
                                   .blksize = FUSE_MAX_WRITE};
    /* The host may have answered before it had all that was written here. */
    const VolumeFile *file = volume_file_find(request->server, stat->inode);
    if (file && (file->writing || buffer_size(&file->gathered) || file->epoch > request->epoch) &&
        file->end > attributes.size)
        attributes.size = file->end;
    attributes.blocks = (attributes.size + 511) / 512;
    split_time(stat->accessed_ns, &attributes.atime, &attributes.atimensec);
    split_time(stat->modified_ns, &attributes.mtime, &attributes.mtimensec);
    split_time(stat->changed_ns, &attributes.ctime, &attributes.ctimensec);
    return attributes;
}

static struct fuse_entry_out entry_of(const FuseRequest *request, const VolumeStat *stat)
{
    return (struct fuse_entry_out){stat->inode, .entry_valid = CACHE_SECONDS,
                                   .attr_valid = CACHE_SECONDS,
                                   .attr = attributes_of(request, stat)};
}

static void give_status(FuseRequest *request, const VolumeReply *reply)
{
    fuse_fail(request, (int)reply->error);
}

static void give_data(FuseRequest *request, const VolumeReply *reply)
{
    if (!failed(request, reply))
        fuse_reply(request, reply->data);
}

static void give_entry(FuseRequest *request, const VolumeReply *reply)
{
    struct fuse_entry_out entry = entry_of(request, &reply->stat);
    if (!failed(request, reply))
        REPLY(request, entry);
}

static void give_attributes(FuseRequest *request, const VolumeReply *reply)
{
    struct fuse_attr_out out = {CACHE_SECONDS, .attr = attributes_of(request, &reply->stat)};
    if (!failed(request, reply))
        REPLY(request, out);
}

static void initialise(FuseRequest *request)
{
    struct fuse_init_out out = {
        FUSE_KERNEL_VERSION,
        FUSE_KERNEL_MINOR_VERSION,
        .max_readahead = VOLUME_READ_AHEAD_KIB * KIB,
        .flags = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS |
                 FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS,
        .max_write = FUSE_MAX_WRITE,
        .time_gran = 1,
        .max_pages = VOLUME_BLOCK_SIZE / PAGE,
    };
    REPLY(request, out);
}

/* Nothing is kept for an inode, and a request that the host has cannot be called back. */
static void ignore(FuseRequest *request)
{
}

static void succeed(FuseRequest *request)
{
    fuse_reply(request, NO_BYTES);
}

static void look_up(FuseRequest *request)
{
    if (strlen(NAME(request)) > NAME_MAX)
        fuse_fail(request, ENAMETOOLONG);
    else
        fuse_ask(request, (VolumeRequest){.op = VOLUME_LOOKUP, .name = NAME(request)}, give_entry);
}

static void get_attributes(FuseRequest *request)
{
    VolumeFile *file = file_of(request);
    request->epoch = volume_files_epoch();
    if (file && file->stat_epoch == request->epoch &&
        loop_now() - file->stat_ms < CACHE_SECONDS * 1000 / 10) {
        give_attributes(request, &(VolumeReply){.stat = file->stat});
        file->stat_epoch = 0;
    } else {
        fuse_ask(request, (VolumeRequest){.op = VOLUME_STAT}, give_attributes);
    }
}

static void set_attributes(FuseRequest *request)
{
    static const uint32_t flags[][2] = {
        {FATTR_MODE, VOLUME_SET_MODE},      {FATTR_UID, VOLUME_SET_UID},
        {FATTR_GID, VOLUME_SET_GID},        {FATTR_SIZE, VOLUME_SET_SIZE},
        {FATTR_ATIME, VOLUME_SET_ACCESSED}, {FATTR_MTIME, VOLUME_SET_MODIFIED},
    };
    const struct fuse_setattr_in *in = ARGUMENTS(request, fuse_setattr_in);
    VolumeRequest set = {.op = VOLUME_SET,
                         .stat = {.mode = in->mode,
                                  .uid = in->uid,
                                  .gid = in->gid,
                                  .size = in->size,
                                  .accessed_ns = join_time(in->atime, in->atimensec),
                                  .modified_ns = join_time(in->mtime, in->mtimensec)}};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        set.flags |= in->valid & flags[i][0] ? flags[i][1] : 0;
    VolumeFile *file = file_of(request);
    if (file)
        file->end = 0;
    fuse_ask(request, set, give_attributes);
}

static void read_link(FuseRequest *request)
{
    fuse_ask(request, (VolumeRequest){.op = VOLUME_TARGET}, give_data);
}

static void make(FuseRequest *request, const char *name, uint32_t mode, Bytes target,
                 FuseSequel sequel)
{
    VolumeStat stat = {.mode = mode, request->header->uid, request->header->gid};
    fuse_ask(request, (VolumeRequest){.op = VOLUME_MAKE, .name = name, .data = target, stat},
             sequel);
}

static void make_symbolic_link(FuseRequest *request)
{
    const char *name = NAME(request);
    make(request, name, S_IFLNK | ACCESSPERMS, bytes_of_text(name + strlen(name) + 1), give_entry);
}

static void make_node(FuseRequest *request)
{
    const struct fuse_mknod_in *in = ARGUMENTS(request, fuse_mknod_in);
    make(request, NAME_AFTER(in), in->mode, NO_BYTES, give_entry);
}

static void make_folder(FuseRequest *request)
{
    const struct fuse_mkdir_in *in = ARGUMENTS(request, fuse_mkdir_in);
    make(request, NAME_AFTER(in), S_IFDIR | (in->mode & ALLPERMS), NO_BYTES, give_entry);
}

static void make_link(FuseRequest *request)
{
    const struct fuse_link_in *in = ARGUMENTS(request, fuse_link_in);
    fuse_ask(request,
             (VolumeRequest){.op = VOLUME_LINK,
                             .inode = in->oldnodeid,
                             .new_parent = request->header->nodeid,
                             .new_name = NAME_AFTER(in)},
             give_entry);
}

/* The host holds what was open when it was asked, which may have changed since. */
static void note_lost_name(FuseRequest *request, const VolumeReply *reply)
{
    if (reply->stat.inode && reply->stat.links == 0) {
        VolumeFile *file = volume_file_find(request->server, reply->stat.inode);
        bool outdated = request->turnover != volume_files_turnover();
        if (file)
            file->held = true;
        if (outdated && file)
            volume_file_hold(file);
        else if (outdated)
            volume_file_release(request->volume, reply->stat.inode);
    }
    give_status(request, reply);
}

static void take_name(FuseRequest *request, VolumeRequest question)
{
    auto_buffer Buffer open_inodes = {0};
    volume_files_list(request->server, &open_inodes);
    question.data = buffer_bytes(&open_inodes);
    fuse_ask(request, question, note_lost_name);
}

static void remove_name(FuseRequest *request)
{
    uint32_t flags = request->header->opcode == FUSE_RMDIR ? VOLUME_FOLDER : 0;
    take_name(request, (VolumeRequest){.op = VOLUME_REMOVE, flags, .name = NAME(request)});
}

static void move(FuseRequest *request, uint64_t folder, const char *names, uint32_t flags)
{
    take_name(request, (VolumeRequest){.op = VOLUME_RENAME,
                                       flags,
                                       .name = names,
                                       .new_parent = folder,
                                       .new_name = names + strlen(names) + 1});
}

static void rename_plainly(FuseRequest *request)
{
    const struct fuse_rename_in *in = ARGUMENTS(request, fuse_rename_in);
    move(request, in->newdir, NAME_AFTER(in), VOLUME_REPLACE);
}

static void rename_with_flags(FuseRequest *request)
{
    const struct fuse_rename2_in *in = ARGUMENTS(request, fuse_rename2_in);
    if (in->flags == RENAME_NOREPLACE)
        move(request, in->newdir, NAME_AFTER(in), 0);
    else
        fuse_fail(request, EINVAL);
}

/* The host decides where an append goes, so the kernel must cache none of it. */
static struct fuse_open_out handle_for(uint32_t flags)
{
    static uint64_t writers;
    if ((flags & O_ACCMODE) == O_RDONLY)
        return (struct fuse_open_out){0};
    uint64_t handle = ++writers << 1;
    return flags & O_APPEND ? (struct fuse_open_out){handle | HANDLE_APPENDS, FOPEN_DIRECT_IO}
                            : (struct fuse_open_out){handle};
}

/* After ESTALE the kernel looks the path up afresh, and tries once more. */
static void give_opened(FuseRequest *request, const VolumeReply *reply)
{
    VolumeFile *file = file_of(request);
    if (reply->error || (reply->stat.links == 0 && !file->held)) {
        fuse_fail(request, reply->error ? (int)reply->error : ESTALE);
        volume_file_close(file);
        return;
    }
    file->stat = reply->stat;
    file->stat_epoch = request->epoch;
    file->stat_ms = loop_now();
    fuse_forget_attributes(request);
    struct fuse_open_out out = handle_for(ARGUMENTS(request, fuse_open_in)->flags);
    if (!REPLY(request, out))
        volume_file_close(file);
    else if (out.fh)
        volume_writer_add(file, out.fh);
}

/* It counts as open from now on, so that a removal that overtakes the reply holds it. */
static void open_file(FuseRequest *request)
{
    volume_file_open(request->server, request->volume, request->header->nodeid);
    fuse_ask(request, (VolumeRequest){.op = VOLUME_STAT}, give_opened);
}

static void give_created(FuseRequest *request, const VolumeReply *reply)
{
    uint32_t flags = ARGUMENTS(request, fuse_create_in)->flags;
    struct {
        struct fuse_entry_out entry;
        struct fuse_open_out handle;
    } out = {entry_of(request, &reply->stat), handle_for(flags)};
    if (reply->error == EEXIST && !(flags & O_EXCL)) {
        fuse_fail(request, ESTALE);
    } else if (!failed(request, reply) && REPLY(request, out)) {
        VolumeFile *file = volume_file_open(request->server, request->volume, reply->stat.inode);
        if (out.handle.fh)
            volume_writer_add(file, out.handle.fh);
    }
}

static void create_file(FuseRequest *request)
{
    const struct fuse_create_in *in = ARGUMENTS(request, fuse_create_in);
    make(request, NAME_AFTER(in), in->mode, NO_BYTES, give_created);
}

static void read_file(FuseRequest *request)
{
    const struct fuse_read_in *in = ARGUMENTS(request, fuse_read_in);
    fuse_ask(request, (VolumeRequest){.op = VOLUME_READ, .offset = in->offset, in->size},
             give_data);
}

static void write_file(FuseRequest *request)
{
    const struct fuse_write_in *in = ARGUMENTS(request, fuse_write_in);
    VolumeFile *file = file_of(request);
    struct fuse_write_out out = {in->size};
    const VolumeWriter *writer = volume_writer_find(file, in->fh);
    bool append = in->fh & HANDLE_APPENDS && in->flags & O_APPEND;
    if (!writer || writer->error)
        fuse_fail(request, writer ? writer->error : EBADF);
    else if (volume_file_write(file, in->offset, append, BYTES(in + 1, in->size)))
        REPLY(request, out);
    else
        fuse_postpone(request);
}

static int take_error(const FuseRequest *request, uint64_t handle)
{
    VolumeWriter *writer = volume_writer_find(file_of(request), handle);
    int error = writer ? writer->error : 0;
    if (writer)
        writer->error = 0;
    return error;
}

/* The host makes each write durable before it answers. */
static void flush_file(FuseRequest *request)
{
    fuse_fail(request, take_error(request, ARGUMENTS(request, fuse_flush_in)->fh));
}

/* A reader that syncs the file hears of an error too, but takes it from no writer. */
static int peek_error(VolumeFile *file)
{
    if (!file)
        return 0;
    LIST_EACH (VolumeWriter, writer, &file->writers, link)
        if (writer->error)
            return writer->error;
    return 0;
}

static void synchronise(FuseRequest *request)
{
    uint64_t handle = ARGUMENTS(request, fuse_fsync_in)->fh;
    int error = handle ? take_error(request, handle) : peek_error(file_of(request));
    if (error)
        fuse_fail(request, error);
    else
        fuse_ask(request, (VolumeRequest){.op = VOLUME_SYNC}, give_status);
}

static void release_file(FuseRequest *request)
{
    VolumeFile *file = file_of(request);
    VolumeWriter *writer = volume_writer_find(file, ARGUMENTS(request, fuse_release_in)->fh);
    if (writer)
        volume_writer_free(writer);
    if (file)
        volume_file_close(file);
    succeed(request);
}

static bool add_entry(Buffer *listing, size_t limit, struct fuse_direntplus entry, const char *name)
{
    entry.dirent.namelen = (uint32_t)strlen(name);
    size_t size = FUSE_DIRENTPLUS_SIZE(&entry);
    if (buffer_size(listing) + size > limit)
        return false;
    uint8_t *space = memset(buffer_reserve(listing, size), 0, size);
    memcpy(mempcpy(space, &entry, FUSE_NAME_OFFSET_DIRENTPLUS), name, entry.dirent.namelen);
    buffer_commit(listing, size);
    return true;
}

static void give_listing(FuseRequest *request, const VolumeReply *reply)
{
    const struct fuse_read_in *in = ARGUMENTS(request, fuse_read_in);
    auto_buffer Buffer listing = {0};
    for (uint64_t dot = in->offset; dot < DOTS; dot++)
        add_entry(&listing, in->size,
                  (struct fuse_direntplus){.dirent = {reply->stat.inode, dot + 1, .type = DT_DIR}},
                  dot ? ".." : ".");

    Bytes rest = reply->data;
    for (VolumeEntry item; message_list_next(&volume_entry_schema, &rest, &item);) {
        struct fuse_direntplus entry = {
            entry_of(request, &item.stat),
            {item.stat.inode, item.position + DOTS, .type = IFTODT(item.stat.mode)}};
        if (!add_entry(&listing, in->size, entry, item.name))
            break;
    }
    if (!failed(request, reply))
        fuse_reply(request, buffer_bytes(&listing));
}

static void list_folder(FuseRequest *request)
{
    const struct fuse_read_in *in = ARGUMENTS(request, fuse_read_in);
    fuse_ask(request,
             (VolumeRequest){.op = VOLUME_LIST,
                             .offset = in->offset > DOTS ? in->offset - DOTS : 0,
                             .size = in->size / sizeof(struct fuse_direntplus)},
             give_listing);
}

static void open_folder(FuseRequest *request)
{
    struct fuse_open_out out = {0};
    REPLY(request, out);
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
    return limit > used ? limit - used : 0;
}

static void give_usage(FuseRequest *request, const VolumeReply *reply)
{
    VolumeUsage usage;
    if (reply->error || !message_decode(&volume_usage_schema, reply->data, &usage)) {
        fuse_fail(request, reply->error ? (int)reply->error : EIO);
        return;
    }
    uint64_t free_pages = left_of(usage.max_bytes, usage.bytes) / PAGE;
    struct fuse_statfs_out out = {{usage.max_bytes / PAGE, free_pages, free_pages, usage.max_files,
                                   left_of(usage.max_files, usage.files), PAGE, NAME_MAX, PAGE}};
    REPLY(request, out);
}

static void get_usage(FuseRequest *request)
{
    fuse_ask(request, (VolumeRequest){.op = VOLUME_USAGE, .inode = VOLUME_ROOT}, give_usage);
}

static const struct {
    void (*serve)(FuseRequest *request);
    bool after_writes; /* it waits until the host has what was written to the file */
} ops[] = {
    [FUSE_INIT] = {initialise},
    [FUSE_DESTROY] = {succeed},
    [FUSE_FORGET] = {ignore},
    [FUSE_BATCH_FORGET] = {ignore},
    [FUSE_STATFS] = {get_usage},

    [FUSE_LOOKUP] = {look_up},
    [FUSE_GETATTR] = {get_attributes, true},
    [FUSE_SETATTR] = {set_attributes, true},
    [FUSE_READLINK] = {read_link},
    [FUSE_SYMLINK] = {make_symbolic_link},
    [FUSE_MKNOD] = {make_node},
    [FUSE_MKDIR] = {make_folder},
    [FUSE_LINK] = {make_link},
    [FUSE_UNLINK] = {remove_name},
    [FUSE_RMDIR] = {remove_name},
    [FUSE_RENAME] = {rename_plainly},
    [FUSE_RENAME2] = {rename_with_flags},

    [FUSE_OPEN] = {open_file, true},
    [FUSE_CREATE] = {create_file},
    [FUSE_READ] = {read_file, true},
    [FUSE_WRITE] = {write_file},
    [FUSE_FLUSH] = {flush_file, true},
    [FUSE_FSYNC] = {synchronise, true},
    [FUSE_RELEASE] = {release_file},

    [FUSE_OPENDIR] = {open_folder},
    [FUSE_READDIRPLUS] = {list_folder},
    [FUSE_FSYNCDIR] = {synchronise},
    [FUSE_RELEASEDIR] = {succeed},
    [FUSE_INTERRUPT] = {ignore},
};

void fuse_dispatch(FuseRequest *request)
{
    uint32_t op = request->header->opcode;
    if (op >= COUNT_OF(ops) || !ops[op].serve)
        fuse_fail(request, ENOSYS);
    else if (ops[op].after_writes && !volume_file_settle(file_of(request)))
        fuse_postpone(request);
    else
        ops[op].serve(request);
}
