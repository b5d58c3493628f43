/* Saves a guest, whose disk has been synced, as a snapshot. A failure leaves nothing behind. */
#pragma once

#include "node/snapshot.h"

typedef struct {
    Vm *vm; /* verified; NULL will do for the disk */
    int disk;
    int parent_disk; /* to count what has changed; may be -1 */
    const char *dir; /* new */
    /* Comes with all that names and explains the snapshot, and gets the rest. */
    SnapshotRecord record;
} Capture;

/* The guest runs on meanwhile. */
bool capture_disk(Capture *capture, GError **error);

/*
 * The guest is frozen only while its changed pages are copied, or with `stay_frozen` from then on.
 * After a failure it runs.
 */
bool capture_all(Capture *capture, bool stay_frozen, GError **error);
