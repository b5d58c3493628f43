/*
 * A sandbox in which a template is built. It is a sandbox like any other to guest_call.h, the
 * gateway and credentials, but its tenant cannot see it and it takes no snapshots by itself. Its
 * default user is root. It is killed within a minute of the death of the process that holds it.
 * All calls block, and belong on a worker.
 */
#pragma once

#include "control/templates.h"

#define MIN_DISK_MIB BLANK_DISK_MIB

typedef struct {
    const char *tenant;
    /* The disk is at least that of `from`, or else MIN_DISK_MIB. */
    Resources resources;
    /* Only its disk is used: its processes do not run. NULL is an empty file system. */
    const Version *from;
    /*
     * Keys that builder_save_layer() may have been given, in the order of their steps. The last
     * whose layer is still cached takes the place of `from`. A key is any text, and is private to
     * the tenant and the size of the disk.
     */
    TextList layers;
} BuilderWish;

typedef struct {
    char id[NAME_SIZE]; /* of its sandbox */
    Resources resources;
    unsigned cached; /* how many of `layers` its disk has behind it */
} Builder;

/* Returns once a command works. STATUS_EXHAUSTED if there is no room for it now. */
Builder *builder_start(const BuilderWish *wish, GError **error);
/* Kills it. */
void builder_free(Builder *builder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Builder, builder_free)

/* Caches its disk on its node, in place of any layer with this key, while there is room. */
bool builder_save_layer(Builder *builder, const char *key, GError **error);

/* Ends its processes and empties its memory. Its disk stays. */
bool builder_reboot(Builder *builder, GError **error);

/*
 * Stores it, with its memory and running processes, as a new version, and releases that. `key` is
 * for templates_find_version(). Whatever the result, the builder can then only be freed.
 */
bool builder_publish(Builder *builder, const char *key, const VersionDefaults *defaults,
                     const Release *release, GError **error);
