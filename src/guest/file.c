#include "guest/file.h"

#include <stdio.h>

#include "guest/entry.h"
#include "guest/errand.h"
#include "guest/path.h"

static void describe(Errand *errand)
{
    entry_describe(errand->path, &errand->reply, &errand->failure);
}

static void make_folder(Errand *errand)
{
    struct stat status;
    if (stat(errand->path, &status) == 0 && S_ISDIR(status.st_mode))
        failure_set(&errand->failure, STATUS_EXISTS, "directory '%s' already exists", errand->path);
    else if (path_make_folders(errand->path, &errand->account, &errand->failure))
        describe(errand);
}

static void move(Errand *errand)
{
    Failure *failure = &errand->failure;
    auto_free char *destination =
        path_resolve(errand->account.home, errand->call->request.move.destination);
    auto_free char *parent = path_parent(destination);

    struct stat status;
    if (lstat(errand->path, &status) < 0) {
        failure_from_errno(failure, "cannot find '%s'", errand->path);
        return;
    }
    if (!path_make_folders(parent, &errand->account, failure))
        return;
    if (rename(errand->path, destination) == 0)
        entry_describe(destination, &errand->reply, failure);
    else if (errno == EXDEV)
        failure_set(failure, STATUS_INVALID, "cannot move '%s' to another file system",
                    errand->path);
    else
        failure_from_errno(failure, "cannot move '%s' to '%s'", errand->path, destination);
}

/* An empty path elsewhere means the default folder; here it is a likely mistake, as is "dir/..". */
static void remove_tree(Errand *errand)
{
    if (!*errand->given.path || strcmp(errand->path, "/") == 0 ||
        strcmp(strrchr(errand->path, '/'), "/..") == 0)
        failure_set(&errand->failure, STATUS_INVALID, "cannot remove '%s'", errand->given.path);
    else
        path_remove(errand->path, &errand->failure);
}

void file_stat(Call *call)
{
    errand_start(NEW(Errand), call, call->request.path, describe, errand_end);
}

void file_make_folder(Call *call)
{
    errand_start(NEW(Errand), call, call->request.path, make_folder, errand_end);
}

void file_move(Call *call)
{
    const GuestMove *request = &call->request.move;
    errand_start(NEW(Errand), call, (GuestPath){request->user, request->path}, move, errand_end);
}

void file_remove(Call *call)
{
    errand_start(NEW(Errand), call, call->request.path, remove_tree, errand_end);
}
