/* Chooses the node for a new sandbox. The node has the last word on whether it has room. */
#pragma once

#include "wire/node.h"

typedef struct {
    char node[NAME_SIZE], substrate[NAME_SIZE];
    Resources resources;
} Placement;

/* On a worker. STATUS_NOT_FOUND if no node has the template. */
bool scheduler_place(const char *template, Placement *placement, GError **error);
