/*
 * What a guest asks of a volume that is mounted in it. A request goes up the GUEST_VOLUME_SERVE
 * stream, tagged with its slot; the node passes it on unread as UPLINK_VOLUME, and the reply comes
 * back under the same tag. No hop keeps anything, so after any break the guest asks again.
 *
 * A slot has one request at a time. The database holds the ID of each slot's last change, which
 * therefore happens once. As in guest.h, only append. Needs only libc.
 */
#pragma once

#include "wire/execution.h"

#define VOLUME_SLOTS 8
#define VOLUME_MAX_MOUNTS 32
#define VOLUME_ROOT 1
/* Contents are stored in blocks. A write that covers one need not read it. */
#define VOLUME_BLOCK_SIZE MIB
#define VOLUME_MAX_TRANSFER (VOLUME_BLOCK_SIZE + 256 * KIB)
#define VOLUME_MAX_MESSAGE (VOLUME_MAX_TRANSFER + 16 * KIB)
#define VOLUME_MAX_LISTED 1024

typedef struct {
    char volume[NAME_SIZE];
    const char *name, *path;
} VolumeMount;

/* The request of GUEST_VOLUME_MOUNT. Any other mount goes. */
typedef struct {
    Bytes mounts; /* a list of VolumeMount */
} GuestMounts;

/* The request of GUEST_VOLUME_SERVE. */
typedef struct {
    uint64_t generation;
    uint64_t first_id; /* differs from all that a guest has used in an earlier generation */
    /* It is a copy, or was rolled back: what it had yet to append, the original has appended. */
    bool branched;
} GuestServe;

/* Each names the fields that it reads. The reply's `stat` is of the file concerned. */
typedef enum {
    VOLUME_STAT = 1,
    VOLUME_LOOKUP, /* name */
    VOLUME_LIST,   /* up to `size` entries after the position `offset`; a list of VolumeEntry */
    VOLUME_READ,   /* offset, size; the data, which is short only at the end of the file */
    VOLUME_TARGET, /* the data is a symbolic link's */
    VOLUME_USAGE,  /* the data is a VolumeUsage */
    VOLUME_SYNC,   /* all changes so far become durable */

    VOLUME_MAKE = 16, /* name, or none for a file that is linked later; stat; data, for a link */
    VOLUME_LINK,      /* new_parent, new_name */
    /* For these two, `data` has the open inodes as uint64_t, and `stat` is of what lost a name. */
    VOLUME_REMOVE, /* name */
    VOLUME_RENAME, /* name, new_parent, new_name */
    VOLUME_SET,    /* stat, as far as the flags say */
    VOLUME_WRITE,  /* offset, data; durable */
    /* A file with no name is kept only while a sandbox holds it. */
    VOLUME_HOLD,
    VOLUME_RELEASE,
} VolumeOp;

enum {
    VOLUME_REPLACE = 1 << 0,   /* what has the new name */
    VOLUME_FOLDER = 1 << 1,    /* to remove: an empty folder, and nothing else */
    VOLUME_RECURSIVE = 1 << 2, /* to remove: anything */
    VOLUME_APPEND = 1 << 3,
    VOLUME_SET_MODE = 1 << 4,
    VOLUME_SET_UID = 1 << 5,
    VOLUME_SET_GID = 1 << 6,
    VOLUME_SET_SIZE = 1 << 7,
    VOLUME_SET_ACCESSED = 1 << 8,
    VOLUME_SET_MODIFIED = 1 << 9,
};

typedef struct {
    uint64_t inode; /* never used again */
    uint32_t mode, uid, gid, links;
    uint64_t size;
    int64_t accessed_ns, modified_ns, changed_ns;
} VolumeStat;

typedef struct {
    uint32_t slot;
    uint64_t generation, id; /* within a generation, a slot's IDs grow */
    char volume[NAME_SIZE];
    uint32_t op, flags;
    uint64_t inode; /* with a name, of the folder */
    const char *name;
    uint64_t offset, size;
    Bytes data;
    VolumeStat stat;
    uint64_t new_parent;
    const char *new_name;
} VolumeRequest;

typedef struct {
    uint32_t error; /* Linux's number; after EAGAIN, ask again */
    VolumeStat stat;
    Bytes data;
} VolumeReply;

/* The newest come first, so that a listing ends whatever is added meanwhile. */
typedef struct {
    uint64_t position; /* never 0, which is the start */
    const char *name;
    VolumeStat stat;
} VolumeEntry;

typedef struct {
    uint64_t bytes, max_bytes, files, max_files;
} VolumeUsage;

extern const Schema volume_mount_schema, guest_mounts_schema, guest_serve_schema,
    volume_request_schema, volume_reply_schema, volume_entry_schema, volume_usage_schema;
