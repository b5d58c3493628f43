/* New sandboxes: from a template, from a snapshot, or forked from one that runs. On a worker. */
#pragma once

#include "control/store.h"

#define MAX_FORK_COUNT 100

/*
 * `wish` gives the tenant, the timeout and the caller's options. `origin` is a template, or a
 * snapshot's ID or name. `settings` are its own policy. With an idempotency key that the tenant has
 * used, it returns that sandbox.
 */
Sandbox *create_sandbox(const Sandbox *wish, const char *origin, const json_t *settings,
                        GError **error);

/*
 * `model` has all but what is particular to each new sandbox. Only what the result holds itself is
 * valid once that is gone, not what it points to.
 */
Sandbox *create_from(const Sandbox *model, GError **error);

typedef struct {
    Sandbox *sandbox; /* only what it holds itself is valid, not what it points to */
    GError *error;
} Child;

/* Fails only if the parent cannot be saved. Each of the `count` children gets its own result. */
bool create_forks(const char *tenant, const char *id, int64_t timeout_ms, Child *children,
                  unsigned count, GError **error);
