/* The rows of a volume's files and folders, and of their names. */
#pragma once

#include "control/volume/change.h"

typedef struct {
    VolumeStat stat;
    uint64_t parent;  /* of a folder */
    uint64_t version; /* the revision at which the contents last changed */
    int64_t due_ms;   /* when the collector looks at it, if it has no name; else 0 */
} Inode;

/* ESTALE if there is none. */
bool inode_get(const Volume *volume, uint64_t number, Inode *inode, GError **error);
/* The mode of a file that is partly collected, and that only this call finds. */
#define INODE_REMAINS 0
bool inode_get_remains(const Volume *volume, uint64_t number, Inode *inode, GError **error);
/* The inode's number is 0 if the folder has no such name. */
bool inode_lookup(const Volume *volume, uint64_t folder, const char *name, Inode *inode,
                  GError **error);
/* Appends up to `count` VolumeEntry to the list. */
bool inode_list(const Volume *volume, uint64_t folder, uint64_t after, uint64_t count,
                Buffer *entries, GError **error);
bool inode_target(const Volume *volume, uint64_t number, Buffer *target, GError **error);

/* Gives it its number and its times. */
void inode_insert(Change *change, Inode *inode, Bytes target);
void inode_update(Change *change, Inode *inode);

void inode_add_name(Change *change, uint64_t folder, const char *name, uint64_t number);
void inode_remove_name(Change *change, uint64_t folder, const char *name);

/* Lets a download, or a reader in another sandbox, show that it still uses a removed file. */
#define INODE_REMOVAL_GRACE_MS 10000
/* One with no name stays for a while after each use, for whoever still reads or writes it. */
#define INODE_USE_GRACE_MS (10 * 60 * 1000)
void inode_note_use(const Change *change, Inode *inode);
