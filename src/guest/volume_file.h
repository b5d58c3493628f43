/*
 * The open files of volumes. What is written to one is gathered, and goes to the host a block at a
 * time, within a second. The kernel's own write-back cache is of no use: with it the kernel trusts
 * its own idea of a file's size for ever, and would never see another sandbox's writes.
 */
#pragma once

#include "guest/list.h"
#include "guest/loop.h"
#include "wire/volume.h"

typedef struct {
    char volume[NAME_SIZE];
    uint64_t inode;
    const void *mount;
    unsigned opens;
    bool held;            /* it has lost its last name here */
    unsigned holds_asked; /* that have no reply yet, and that a release must not overtake */
    List writers;
    uint64_t end;   /* of the furthest write */
    uint64_t epoch; /* volume_files_epoch() when the host last took a write */

    /* As the host gave them at an open, for the kernel, which asks next. */
    VolumeStat stat;
    uint64_t stat_epoch, stat_ms;

    Buffer gathered;
    uint64_t offset;
    bool append, writing, urgent;
    Link link;
} VolumeFile;

/* One open of a file for writing. Each is told of a failed write, whoever made it. */
typedef struct {
    uint64_t handle;
    int error; /* of a write that had already been acknowledged */
    Link link;
} VolumeWriter;

/* NULL unless it is open. */
VolumeFile *volume_file_find(const void *mount, uint64_t inode);
VolumeFile *volume_file_open(const void *mount, const char *volume, uint64_t inode);
void volume_file_close(VolumeFile *file);
/* Appends the uint64_t of each that is open. */
void volume_files_list(const void *mount, Buffer *inodes);
/* Grows whenever that list changes. */
uint64_t volume_files_turnover(void);
/* Asks the host to keep a file with no name, or to let go of one that is not open. */
void volume_file_hold(VolumeFile *file);
void volume_file_release(const char *volume, uint64_t inode);

void volume_writer_add(VolumeFile *file, uint64_t handle);
/* NULL if there is none. `file` may be NULL. */
VolumeWriter *volume_writer_find(VolumeFile *file, uint64_t handle);
void volume_writer_free(VolumeWriter *writer);

/* False if it cannot take the data until the host has answered. */
bool volume_file_write(VolumeFile *file, uint64_t offset, bool append, Bytes data);
/* Whether the host has all that was written. If not, it will. `file` may be NULL. */
bool volume_file_settle(VolumeFile *file);
void volume_files_settle(void);
size_t volume_files_gathered(void);

/* Grows with each change that this guest makes. */
uint64_t volume_files_epoch(void);
void volume_files_note_change(void);

/* A copy of a sandbox must hold its nameless files itself. */
void volume_files_hold_again(void);
/* The mount has gone, and so no close will come. */
void volume_files_close_all(const void *mount);
