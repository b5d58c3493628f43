/* The kernel's FUSE requests for one mounted volume, put to the host. Node IDs are its inodes. */
#pragma once

#include "guest/loop.h"
#include "wire/volume.h"

#define VOLUME_READ_AHEAD_KIB 1024

typedef struct FuseServer FuseServer;

/* Takes the descriptor of /dev/fuse, once that is mounted. */
FuseServer *fuse_start(int fd, const char *volume);
/* From then on, every use of the mount fails. */
void fuse_stop(FuseServer *server);
/* False once somebody has unmounted it. */
bool fuse_is_mounted(const FuseServer *server);

/* Goes on with all that has waited for the host. */
void fuse_proceed(void *unused);
