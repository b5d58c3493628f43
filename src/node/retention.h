/* Which of a sandbox's automatic snapshots stay: fewer the older they are, and within a budget. */
#pragma once

#include "wire/node.h"

/* Of each kind, this many of the newest stay whatever their age, budget allowing. */
#define RETAIN_NEWEST 10

typedef struct {
    const SnapshotInfo *info;
    uint64_t cost; /* the bytes that only it holds on this node */
    bool pinned;   /* the sandbox's present state rests on it */
    bool drop;     /* the result */
} Candidate;

/* `candidates` are all of a sandbox's snapshots, newest first. A `budget` of 0 is none. */
void retention_choose(Candidate *candidates, size_t count, int64_t now_us, uint64_t budget);
