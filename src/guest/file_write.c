/*
 * An upload goes into a file with no name, which replaces the old one when it is whole. Where a
 * file system has no such files it has a temporary name. A file that cannot be replaced, being a
 * mount point or the kernel's, is written in place.
 */
#include "guest/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/random.h>

#include "guest/entry.h"
#include "guest/errand.h"
#include "guest/path.h"
#include "guest/port.h"

#define MAX_LINKS 40
#define MAX_BACKLOG (2 * CHANNEL_CHUNK)

typedef struct {
    Errand errand;

    /* The steps' own. */
    int fd;
    char *target; /* where the path's links lead */
    char *temporary;
    bool exists, in_place, named;
    struct statx old;
    Buffer writing;
    bool committed;

    /* The loop's own. */
    Buffer received;
    bool announced, ended;
} Upload;

/* Unlike realpath(), this also follows a link whose target is yet to be made. */
static bool find_target(Upload *upload, Failure *failure)
{
    upload->target = text_copy(upload->errand.path);
    for (int links = 0; links < MAX_LINKS; links++) {
        upload->exists = statx(AT_FDCWD, upload->target, AT_SYMLINK_NOFOLLOW,
                               STATX_TYPE | STATX_MODE | STATX_UID | STATX_GID, &upload->old) == 0;
        if (!upload->exists && errno != ENOENT)
            return failure_from_errno(failure, "cannot write '%s'", upload->target);
        if (!upload->exists || S_ISREG(upload->old.stx_mode))
            return true;
        if (!S_ISLNK(upload->old.stx_mode))
            return failure_set(failure, STATUS_INVALID, "path is %s: %s",
                               S_ISDIR(upload->old.stx_mode) ? "a directory" : "not a regular file",
                               upload->errand.path);

        char link[PATH_MAX];
        ssize_t length = readlink(upload->target, link, sizeof link - 1);
        if (length < 0)
            continue;
        link[length] = '\0';
        auto_free char *parent = path_parent(upload->target);
        free(upload->target);
        upload->target = path_join(link[0] == '/' ? "" : parent, link);
    }
    errno = ELOOP;
    return failure_from_errno(failure, "cannot write '%s'", upload->errand.path);
}

static void choose_temporary_name(Upload *upload, const char *folder)
{
    unsigned long number = 0;
    char name[64];
    TEMP_FAILURE_RETRY(getrandom(&number, sizeof number, GRND_INSECURE));
    snprintf(name, sizeof name, UPLOAD_PREFIX "%c%016lx",
             upload->exists ? UPLOAD_REPLACES : UPLOAD_CREATES, number);
    upload->temporary = path_join(folder, name);
}

static int create_in(Upload *upload, const char *folder)
{
    int fd = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (fd >= 0 || errno != EOPNOTSUPP)
        return fd;
    fd = open(upload->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    upload->named = fd >= 0;
    return fd;
}

static bool open_file(Upload *upload, Failure *failure)
{
    if (!find_target(upload, failure))
        return false;
    auto_free char *folder = path_parent(upload->target);
    choose_temporary_name(upload, folder);

    upload->in_place = upload->exists && (upload->old.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    if (!upload->in_place) {
        upload->fd = create_in(upload, folder);
        upload->in_place = upload->fd < 0 && upload->exists && (errno == ENOENT || errno == EACCES);
    }
    if (upload->in_place) {
        upload->fd = open(upload->target, O_WRONLY | O_TRUNC | O_NONBLOCK | O_CLOEXEC);
    } else if (upload->fd < 0 && errno == ENOENT) {
        if (!path_make_folders(folder, &upload->errand.account, failure))
            return false;
        upload->fd = create_in(upload, folder);
    }
    return upload->fd >= 0 || failure_from_errno(failure, "cannot write '%s'", upload->errand.path);
}

static bool write_all(Upload *upload, Bytes bytes, Failure *failure)
{
    while (bytes.size > 0) {
        ssize_t written = write(upload->fd, bytes.data, bytes.size);
        if (written <= 0)
            return failure_from_errno(failure, "cannot write '%s'", upload->errand.path);
        bytes = BYTES(bytes.data + written, bytes.size - (size_t)written);
    }
    return true;
}

/* Some file systems have no owners or modes, and that is no reason to fail. */
static bool set_ownership(const Upload *upload)
{
    const Account *account = &upload->errand.account;
    uid_t uid = upload->exists ? upload->old.stx_uid : account->uid;
    gid_t gid = upload->exists ? upload->old.stx_gid : account->gid;
    bool set = fchown(upload->fd, uid, gid) == 0 &&
               (!upload->exists || fchmod(upload->fd, upload->old.stx_mode & ALLPERMS) == 0);
    return set || errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
}

static bool put_in_place(Upload *upload)
{
    if (!set_ownership(upload) ||
        (!upload->named && linkat(upload->fd, "", AT_FDCWD, upload->temporary, AT_EMPTY_PATH) < 0))
        return false;
    upload->named = true;
    /* Closing comes first: a program that is open for writing cannot be run. */
    if (close(descriptor_take(&upload->fd)) < 0 || rename(upload->temporary, upload->target) < 0)
        return false;
    upload->named = false;
    return true;
}

static void discard(Errand *errand)
{
    Upload *upload = (Upload *)errand;
    descriptor_close(&upload->fd);
    if (upload->named)
        unlink(upload->temporary);
    upload->named = false;
}

static void write_more(Errand *errand)
{
    Upload *upload = (Upload *)errand;
    write_all(upload, buffer_bytes(&upload->writing), &errand->failure);
    buffer_consume(&upload->writing, buffer_size(&upload->writing));
}

static void commit(Errand *errand)
{
    Upload *upload = (Upload *)errand;
    Failure *failure = &errand->failure;
    write_more(errand);
    if (failure->status ||
        !entry_set_metadata(upload->fd, errand->call->request.write.metadata, failure))
        return;
    if (!upload->in_place && !put_in_place(upload)) {
        failure_from_errno(failure, "cannot write '%s'", errand->path);
        return;
    }
    upload->committed = true;
    descriptor_close(&upload->fd);
    entry_describe(errand->path, &errand->reply, failure);
}

static void begin(Errand *errand)
{
    Upload *upload = (Upload *)errand;
    const GuestWrite *request = &errand->call->request.write;
    if (open_file(upload, &errand->failure) && write_all(upload, request->data, &errand->failure) &&
        request->complete)
        commit(errand);
}

static void upload_end(Upload *upload)
{
    if (!upload->committed)
        call_leave_ledger(upload->errand.call);
    buffer_clear(&upload->received);
    buffer_clear(&upload->writing);
    free(upload->target);
    free(upload->temporary);
    errand_end(upload);
}

static void pump(void *data)
{
    Upload *upload = data;
    Errand *errand = &upload->errand;
    if (errand->busy)
        return;

    Stream *stream = errand->call->stream;
    if (upload->committed || errand->failure.status || (!stream && !upload->ended)) {
        if (upload->fd >= 0 || upload->named)
            errand_continue(errand, discard);
        else
            upload_end(upload);
        return;
    }

    if (stream && !upload->announced)
        stream_send(stream, TAG_READY, NO_BYTES);
    upload->announced = true;
    if (buffer_size(&upload->received) == 0 && !upload->ended)
        return;
    Buffer emptied = upload->writing;
    upload->writing = upload->received;
    upload->received = emptied;
    errand_continue(errand, upload->ended ? commit : write_more);
    if (stream)
        stream_set_reading(stream, true);
}

static void on_message(void *data, uint8_t tag, Bytes payload)
{
    Upload *upload = data;
    Call *call = upload->errand.call;
    if (upload->ended || (tag != TAG_DATA && tag != TAG_END)) {
        call_reject_message(call, tag);
        return;
    }
    port_note_activity();
    buffer_append(&upload->received, payload);
    upload->ended = tag == TAG_END;
    if (buffer_size(&upload->received) >= MAX_BACKLOG)
        stream_set_reading(call->stream, false);
    pump(upload);
}

/* A cut upload has had no effect, so it may be sent again while this one is still cleared away. */
static void on_lost(void *data, Status status)
{
    Upload *upload = data;
    if (!upload->ended)
        call_leave_ledger(upload->errand.call);
    pump(upload);
}

void file_write(Call *call)
{
    static const CallHandler handler = {.message = on_message, .lost = on_lost};
    const GuestWrite *request = &call->request.write;
    Upload *upload = NEW(Upload);
    upload->fd = -1;
    upload->ended = request->complete;
    call_set_handler(call, &handler, upload);
    errand_start(&upload->errand, call, (GuestPath){request->user, request->path}, begin, pump);
}
