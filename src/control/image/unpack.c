#include "control/image/unpack.h"

#include "control/guest_upload.h"
#include "control/image/members.h"
#include "control/image/tar.h"

static bool send_members(Bytes members, void *upload, GError **error)
{
    return guest_upload_send(upload, members, error);
}

static bool unpack(const char *sandbox, const GuestUnpack *request, Source plain,
                   const UnpackCopy *copy, GError **error)
{
    g_autoptr(GuestUpload) upload = guest_upload_start(sandbox, GUEST_FILE_UNPACK, request, error);
    return upload && members_send(plain, copy, (MemberSink){send_members, upload}, error) &&
           guest_upload_finish(upload, error);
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
