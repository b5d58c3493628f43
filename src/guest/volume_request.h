/* One request of the kernel, between volume_fuse.c, which reads it, and volume_ops.c. */
#pragma once

#include <linux/fuse.h>

#include "guest/volume_fuse.h"

/* Less than a block, so that a file's gathered writes always fit one request to the host. */
#define FUSE_MAX_WRITE (VOLUME_MAX_TRANSFER - VOLUME_BLOCK_SIZE)

typedef struct FuseRequest FuseRequest;
typedef void (*FuseSequel)(FuseRequest *request, const VolumeReply *reply);

struct FuseRequest {
    FuseServer *server;
    const char *volume;
    const struct fuse_in_header *header; /* the arguments follow it, as the kernel's ABI has them */
    uint64_t epoch;                      /* volume_files_epoch() when the host was asked */
    uint64_t turnover;                   /* volume_files_turnover() at that time */
    FuseSequel sequel;
    Link link;
};

/* Does one of the four below. */
void fuse_dispatch(FuseRequest *request);

/* False if the kernel no longer wanted it. */
bool fuse_reply(FuseRequest *request, Bytes reply);
void fuse_fail(FuseRequest *request, int error);
/* Has it dispatched again once the host has answered anything. */
void fuse_postpone(FuseRequest *request);
/* `sequel` gets the host's reply, even an error, and must reply or fail. */
void fuse_ask(FuseRequest *request, VolumeRequest question, FuseSequel sequel);

/* Makes the kernel ask for the attributes of the request's inode anew. */
void fuse_forget_attributes(FuseRequest *request);
