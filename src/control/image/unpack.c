#include "control/image/unpack.h"

#include "base/error.h"
#include "control/guest_task.h"
#include "control/image/members.h"
#include "control/image/tar.h"

#define PATIENCE_US (5 * G_TIME_SPAN_MINUTE)

static int64_t deadline(void)
{
    return g_get_monotonic_time() + PATIENCE_US;
}

static bool fail_early(GuestTask *task, GError **error)
{
    return guest_task_result(task, NULL, NULL, error) &&
           fail(error, STATUS_INTERNAL, "the guest answered before it had all the files");
}

static bool send_members(Bytes members, void *task, GError **error)
{
    return guest_task_send(task, TAG_DATA, members, deadline()) || fail_early(task, error);
}

static bool unpack(const char *sandbox, const GuestUnpack *request, Source plain,
                   const UnpackCopy *copy, GError **error)
{
    g_autoptr(GuestTask) task = guest_task_start(sandbox, GUEST_FILE_UNPACK, request);
    Bytes unused;
    if (guest_task_next(task, deadline(), &unused) != TAG_READY)
        return fail_early(task, error);
    if (!members_send(plain, copy, (MemberSink){send_members, task}, error))
        return false;
    if (guest_task_send(task, TAG_END, NO_BYTES, deadline()))
        guest_task_next(task, deadline(), &unused);
    return guest_task_result(task, NULL, NULL, error);
}

bool unpack_copy(const char *sandbox, Source archive, const UnpackCopy *copy, GError **error)
{
    g_autoptr(Decompressor) decompressor = decompressor_new(archive);
    GuestUnpack request = {copy->user, copy->destination, .owner = copy->owner};
    return unpack(sandbox, &request, decompressor_source(decompressor), copy, error);
}

bool unpack_layer(const char *sandbox, Source plain, GError **error)
{
    return unpack(sandbox, &(GuestUnpack){"root", "/", .layer = true}, plain, NULL, error);
}
