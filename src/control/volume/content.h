/*
 * A file's contents: a row for each block that has any, which names a piece of the volume's blob.
 * Pieces never change. A write stores new ones, and only then points the rows at them.
 */
#pragma once

#include "control/volume/inode.h"

/* Appends what the file has of the range. */
bool content_read(const Volume *volume, const Inode *inode, uint64_t offset, uint64_t size,
                  Buffer *data, GError **error);

/* Makes the change for a VOLUME_WRITE. */
bool content_write(Change *change, GError **error);

/*
 * For a step, which must then update the inode or remove it. Each removes up to so many blocks from
 * the end, and leaves the change unfinished if there are more.
 */
#define CONTENT_BLOCKS_OF_CUT 500
bool content_discard(Change *change, const Inode *inode, GError **error);
bool content_resize(Change *change, Inode *inode, uint64_t size, GError **error);
