#include "guest/file.h"

#include <fcntl.h>
#include <sys/mount.h>

#include "guest/intake.h"
#include "guest/unpacker.h"

typedef struct {
    Intake intake;
    Unpacker *unpacker;
} Unpacking;

static bool begin(Intake *intake, Failure *failure)
{
    const GuestUnpack *request = &intake->errand.call->request.unpack;
    Account owner;
    if (!account_find(request->owner, &owner, failure))
        return false;
    UnpackerPlan plan = {.destination = intake->errand.path,
                         .layer = request->layer,
                         .uid = owner.uid,
                         .gid = owner.gid};
    account_clear(&owner);

    /* A clone of the root's mount has none of the mounts that cover parts of the disk. */
    plan.root = open_tree(AT_FDCWD, "/", OPEN_TREE_CLOEXEC | (plan.layer ? OPEN_TREE_CLONE : 0));
    if (plan.root < 0)
        return failure_from_errno(failure, "cannot open the root");
    ((Unpacking *)intake)->unpacker = unpacker_new(&plan);
    return true;
}

static bool take(Intake *intake, Bytes members, Failure *failure)
{
    return unpacker_add(((Unpacking *)intake)->unpacker, members, failure);
}

static bool finish(Intake *intake, Failure *failure)
{
    return unpacker_finish(((Unpacking *)intake)->unpacker, failure);
}

static void clear(Intake *intake)
{
    unpacker_free(((Unpacking *)intake)->unpacker);
}

void file_unpack(Call *call)
{
    static const IntakeSteps steps = {begin, take, finish, clear};
    const GuestUnpack *request = &call->request.unpack;
    intake_start(&NEW(Unpacking)->intake, call, (GuestPath){request->user, request->path}, &steps,
                 false);
}
