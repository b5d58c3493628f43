/*
 * A guest saved in a folder; a template is one too. It exists once its `manifest` does.
 *
 * `disk` is a reflink. With memory there are `devices` and either of two forms: a base and layers
 * of changes, which are hard links shared with the snapshots before and after; or `memory`, a flat
 * image. Layers are cheap to write, and to load while they are small. Flattening turns the first
 * form into the second, in place, when they grow large or many. So no snapshot needs another, and
 * loading one takes no longer for there being many.
 *
 * All that reads or changes the form of a folder holds LOCK_NAME(its parent folder).
 */
#pragma once

#include "node/changes.h"
#include "node/storage.h"
#include "node/vm.h"

#define SNAPSHOT_DISK "disk"
#define SNAPSHOT_DEVICES "devices"
#define SNAPSHOT_MEMORY "memory"

typedef struct {
    SnapshotInfo info;
    Machine machine;
    Execution execution; /* as the saved guest knows itself */
    char template[NAME_SIZE];
    uint32_t base, layers; /* until it is flat */
    uint64_t devices_hash;
} SnapshotRecord;

extern const RecordFormat snapshot_format;

/* Whether it has a record that can be read. */
bool snapshot_exists(const char *dir);
/* STATUS_NOT_FOUND if there is none. */
bool snapshot_load(const char *dir, SnapshotRecord *record, GError **error);
/* Makes the snapshot exist, or changes its record. Its other files must be durable. */
bool snapshot_commit(const char *dir, const SnapshotRecord *record, GError **error);
void snapshot_remove(const char *dir);

bool snapshot_write_devices(const char *dir, Bytes devices, SnapshotRecord *record, GError **error);
/* Gives `dir` the memory of the snapshot in `from`, and sets `base` and `layers` to match. */
bool snapshot_inherit(const char *from, const char *dir, SnapshotRecord *record, GError **error);
char *snapshot_layer_path(const char *dir, uint32_t layer);

/* It stays usable if its folder is removed, except to continue a chain of layers. */
typedef struct {
    SnapshotRecord record;
    char *dir;
    int disk;

    /* Unless it has no memory, or was opened for SNAPSHOT_DISK_ONLY. */
    GBytes *devices;
    int memory;        /* the base */
    GPtrArray *layers; /* of Changes, oldest first */
} Snapshot;

/* How many guests will load it: each has its own copy of the layers, but all share a flat image. */
#define SNAPSHOT_DISK_ONLY 0
#define SNAPSHOT_FLAT UINT32_MAX

Snapshot *snapshot_open(const char *dir, uint32_t copies, GError **error);
void snapshot_free(Snapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_free)

/* Writes its layers into a copy of its base. */
bool snapshot_apply_layers(const Snapshot *snapshot, const PageTarget *target, GError **error);

/* The memory of a guest that boots: all zeroes. */
int snapshot_open_blank(const Machine *machine, GError **error);
