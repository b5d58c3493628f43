/* The node's files: reflinks, and small versioned records. */
#pragma once

#include <glib.h>
#include <sys/types.h>

#include "wire/message.h"

/* Makes an empty file, and returns it open for reading and writing. */
int storage_create(const char *path, mode_t mode, GError **error);
/* Makes a file that shares the blocks of `source`. Returns it open for reading and writing. */
int storage_clone(int source, const char *path, mode_t mode, GError **error);
int storage_clone_path(const char *source, const char *path, mode_t mode, GError **error);
/* The same from another file system: copies, and keeps the holes. */
int storage_import(int source, const char *path, mode_t mode, GError **error);

int storage_open(const char *path, int flags, GError **error);
bool storage_make_dir(const char *path, GError **error);
/* A second name for a file that never changes; a reflink where it has too many. */
bool storage_share(const char *from, const char *to, GError **error);
bool storage_rename(const char *from, const char *to, GError **error);
/* Makes a file's contents, or a folder's names, durable. */
bool storage_sync(const char *path, GError **error);
/* A folder's time of last change, which the caches take for the time of its last use; 0 if gone. */
void storage_touch(const char *path);
int64_t storage_touched_us(const char *path);
/* Removes a file, or a folder with all in it. Logs what it cannot. */
void storage_remove(const char *path);
/* The names in a folder, which is made if missing. */
GStrv storage_list(const char *path, GError **error);

typedef struct {
    uint32_t version;
    const Schema *schema; /* of a struct with no pointers */
} RecordFormat;

/* Replaces the file in one step. It is not durable until synced. */
bool record_save(const char *path, const RecordFormat *format, const void *record, GError **error);
/* The same, and it is durable; and so are the names that its folder had before. */
bool record_commit(const char *path, const RecordFormat *format, const void *record,
                   GError **error);
/* The same two with no file. Decoding names the record as `name` in its errors. */
Bytes record_encode(const RecordFormat *format, const void *record, Buffer *buffer);
bool record_decode(const RecordFormat *format, Bytes bytes, const char *name, void *record,
                   GError **error);
/* A record of a later version is STATUS_UNSUPPORTED. */
bool record_load(const char *path, const RecordFormat *format, void *record, GError **error);
