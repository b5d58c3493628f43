/* The node's folder of templates, and `base`: its image, booted once on this node and saved. */
#pragma once

#include "node/snapshot.h"

/* On a worker: opens `base`, or builds it, and removes those that it replaces. */
bool template_prepare(GError **error);

/* From any thread. NULL until it is prepared. */
const Snapshot *template_base(void);

char *template_path(const char *id);

/* Writes the ID of the build of `base` that a template is or comes from, or "" if there is none. */
void template_find_ancestor(const char *id, char ancestor[NAME_SIZE]);
