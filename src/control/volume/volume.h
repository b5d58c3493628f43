/*
 * Volumes: a tenant's named file systems. Names and attributes are rows of the database, and
 * contents are the pieces of one blob, so a volume belongs to no node. All calls block, and belong
 * on a worker.
 */
#pragma once

#include "control/blob.h"
#include "wire/volume.h"

#define VOLUME_NAME_SIZE 129
/* Of the first user in nearly every image. */
#define VOLUME_DEFAULT_OWNER 1000

typedef struct {
    char id[NAME_SIZE], tenant[NAME_SIZE], name[VOLUME_NAME_SIZE];
    uint64_t
        revision; /* counts changes, for compare-and-swap; each names the inode that it makes */
    uint64_t bytes, files;
} Volume;

#define VOLUME_BLOB(volume) ((Blob){(volume)->tenant, (volume)->id})

bool volume_create(const char *tenant, const char *name, Volume *volume, GError **error);
/* Both fail with STATUS_NOT_FOUND if there is none. A NULL `tenant` is any. */
bool volume_get(const char *tenant, const char *id, Volume *volume, GError **error);
bool volume_find(const char *tenant, const char *name, Volume *volume, GError **error);
/* An array of Volume, by name. */
GArray *volume_list(const char *tenant, GError **error);
/* It is gone at once, also where it is mounted. The collector removes what it held. */
bool volume_delete(const Volume *volume, GError **error);

VolumeUsage volume_usage(const Volume *volume);

/* What a file system would refuse too is an error of this domain, whose code is an errno. */
#define VOLUME_ERROR (volume_error_domain())
GQuark volume_error_domain(void);

static inline bool volume_refuse(GError **error, int number)
{
    g_set_error_literal(error, VOLUME_ERROR, number, g_strerror(number));
    return false;
}
