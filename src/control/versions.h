/*
 * A version is a saved guest in object storage, and never changes. It is kept for as long as its
 * builder, a tag, a sandbox or a snapshot needs it. All calls block, and belong on a worker.
 */
#pragma once

#include "control/store.h"

/* What a version gives its sandboxes. */
typedef struct {
    const char *user;      /* empty is `user` */
    const char *directory; /* empty is the user's home */
    TextList environment;
    /* Each a GuestStart, or empty. They run again whenever a sandbox boots. */
    Bytes start, ready;
} VersionDefaults;

typedef struct {
    char id[NAME_SIZE]; /* for `base`, it changes whenever the node makes that anew */
    char tenant[NAME_SIZE];
    const char *key;         /* stands for all that went into it */
    char builder[NAME_SIZE]; /* until it is released */
    int64_t created_ms;
    Resources resources;
    VersionDefaults defaults;
    GStringChunk *strings; /* what the pointers lead to, if it was read from the store */
} Version;

void version_free(Version *version);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Version, version_free)

/* Gives it its ID and time, and records it. */
bool versions_add(Version *version, GError **error);
/* STATUS_NOT_FOUND if there is none. */
Version *versions_get(const char *id, GError **error);
/* What stands for `base`, as a node has it. */
Version *versions_get_base(GError **error);

/*
 * A builder's key, as it is stored. It changes with the node's runtime and CPU, so that a rebuild
 * after an upgrade saves new memory.
 */
char *versions_qualify_key(const char *key, GError **error);

/* An array of those that nothing needs, or ever will. */
GPtrArray *versions_list_unneeded(GError **error);
/* For the sweeper: removes them. */
bool versions_sweep(GError **error);
