/* A watched folder, with those below it: turns inotify's events into GuestEvents. For jobs. */
#pragma once

#include "guest/failure.h"
#include "wire/guest.h"

typedef struct Tree Tree;

/* Returns NULL if it fails. */
Tree *tree_new(const char *path, bool recursive, bool with_entries, Failure *failure);
void tree_free(Tree *tree);
/* Becomes readable when something has happened. */
int tree_descriptor(const Tree *tree);

/*
 * Adds a limited number of events to `batch` (see entry.h), and returns whether more may be ready.
 * After a failure, events have been lost and the tree is of no further use.
 */
bool tree_collect(Tree *tree, Buffer *batch, Failure *failure);
