/* Reads tar files, and takes their compression off. All of libarchive that Space lets users reach.
 */
#pragma once

#include <archive_entry.h>

#include "control/image/source.h"

/* Undoes gzip or zstd, and passes anything else on. Going back in what is compressed starts anew.
 */
typedef struct Decompressor Decompressor;

Decompressor *decompressor_new(Source packed);
void decompressor_free(Decompressor *decompressor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Decompressor, decompressor_free)
Source decompressor_source(Decompressor *decompressor);

typedef struct Tar Tar;

/* If it may `skip`, content that is not asked for is not read either. */
Tar *tar_open(Source plain, bool skip, GError **error);
void tar_free(Tar *tar);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tar, tar_free)

/* Lends the next entry, or NULL at the end. It has a path. */
bool tar_next(Tar *tar, struct archive_entry **entry, GError **error);
/* Where that entry's content lies in the source. */
uint64_t tar_position(const Tar *tar);
/* Lends some of its content, and where in the file that belongs. None means the end. */
bool tar_read(Tar *tar, Bytes *content, uint64_t *offset, GError **error);

/* Relative, with no "." or "..", and empty for the top. One that leads above the top is an error.
 */
char *tar_clean_path(const char *path, GError **error);
