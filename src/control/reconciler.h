/*
 * Closes the difference between the database and the nodes. Requests do their own work; this does
 * what is left when they are cut short, what falls due with time, and what a node's report calls
 * for.
 */
#pragma once

#include "wire/node.h"

/* Begins once a node is ready. */
void reconciler_start(void);

/* From any thread: some record is due at this time. */
void reconciler_expect(int64_t due_ms);

/* For NodesHandler. */
bool reconciler_survey(const char *node, const GArray *sandboxes, int64_t heard_ms, GError **error);
void reconciler_observe(const NodeSandbox *sandbox);
