/* The `base` template: its image, booted once on this node and saved. */
#pragma once

#include "node/snapshot.h"

#define BASE_TEMPLATE "base"

/* On a worker: opens the template, or builds it, and removes those that it replaces. */
bool template_prepare(GError **error);

/* From any thread. NULL if there is none of that name, or none yet. */
const Snapshot *template_find(const char *name);
