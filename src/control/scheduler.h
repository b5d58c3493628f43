/* Chooses the node for a new sandbox. The node has the last word on whether it has room. */
#pragma once

#include "wire/node.h"

typedef struct {
    char node[NAME_SIZE], substrate[NAME_SIZE];
    NodeTemplate base; /* as that node has it */
} Placement;

/* On a worker. `resources` is NULL for a sandbox of `base`. */
bool scheduler_place(const Resources *resources, Placement *placement, GError **error);

void scheduler_assign(const Placement *placement, Execution *execution);
