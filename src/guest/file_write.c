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
#include "guest/intake.h"
#include "guest/path.h"

#define MAX_LINKS 40

typedef struct {
    Intake intake;
    int fd;
    char *target; /* where the path's links lead */
    char *temporary;
    bool exists, in_place, named;
    struct statx old;
} Upload;

/* Unlike realpath(), this also follows a link whose target is yet to be made. */
static bool find_target(Upload *upload, Failure *failure)
{
    upload->target = text_copy(upload->intake.errand.path);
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
                               upload->intake.errand.path);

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
    return failure_from_errno(failure, "cannot write '%s'", upload->intake.errand.path);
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
        if (!path_make_folders(folder, &upload->intake.errand.account, failure))
            return false;
        upload->fd = create_in(upload, folder);
    }
    return upload->fd >= 0 ||
           failure_from_errno(failure, "cannot write '%s'", upload->intake.errand.path);
}

static bool write_all(Intake *intake, Bytes bytes, Failure *failure)
{
    const Upload *upload = (Upload *)intake;
    while (bytes.size > 0) {
        ssize_t written = write(upload->fd, bytes.data, bytes.size);
        if (written <= 0)
            return failure_from_errno(failure, "cannot write '%s'", upload->intake.errand.path);
        bytes = BYTES(bytes.data + written, bytes.size - (size_t)written);
    }
    return true;
}

/* Some file systems have no owners or modes, and that is no reason to fail. */
static bool set_ownership(const Upload *upload)
{
    const Account *account = &upload->intake.errand.account;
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

static bool commit(Intake *intake, Failure *failure)
{
    Upload *upload = (Upload *)intake;
    Errand *errand = &intake->errand;
    if (!entry_set_metadata(upload->fd, errand->call->request.write.metadata, failure))
        return false;
    if (!upload->in_place && !put_in_place(upload))
        return failure_from_errno(failure, "cannot write '%s'", errand->path);
    entry_describe(errand->path, &errand->reply, failure);
    return true;
}

static bool begin(Intake *intake, Failure *failure)
{
    return open_file((Upload *)intake, failure) &&
           write_all(intake, intake->errand.call->request.write.data, failure);
}

static void clear(Intake *intake)
{
    Upload *upload = (Upload *)intake;
    descriptor_close(&upload->fd);
    if (upload->named)
        unlink(upload->temporary);
    free(upload->target);
    free(upload->temporary);
}

void file_write(Call *call)
{
    static const IntakeSteps steps = {begin, write_all, commit, clear};
    const GuestWrite *request = &call->request.write;
    Upload *upload = NEW(Upload);
    upload->fd = -1;
    intake_start(&upload->intake, call, (GuestPath){request->user, request->path}, &steps,
                 request->complete);
}
