/* Turns a tar into the messages of GUEST_FILE_UNPACK. */
#pragma once

#include "control/image/unpack.h"

typedef struct {
    /* Gets a list of GuestMember that fits one message. */
    bool (*send)(Bytes members, void *data, GError **error);
    void *data;
} MemberSink;

/* `copy` is NULL for a layer. */
bool members_send(Source plain, const UnpackCopy *copy, MemberSink sink, GError **error);
