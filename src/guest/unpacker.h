/* Applies the members of an archive to a tree, as GUEST_FILE_UNPACK describes. For jobs. */
#pragma once

#include <sys/types.h>

#include "guest/failure.h"
#include "wire/guest.h"

typedef struct Unpacker Unpacker;

typedef struct {
    int root;                /* no path or link leads out of it */
    const char *destination; /* absolute; borrowed */
    bool layer;
    uid_t uid; /* of a copy's members, and of folders that no member describes */
    gid_t gid;
} UnpackerPlan;

/* Takes the root's descriptor. */
Unpacker *unpacker_new(const UnpackerPlan *plan);
/* Accepts NULL. */
void unpacker_free(Unpacker *unpacker);

/* `members` is a list of GuestMember. */
bool unpacker_add(Unpacker *unpacker, Bytes members, Failure *failure);
bool unpacker_finish(Unpacker *unpacker, Failure *failure);
