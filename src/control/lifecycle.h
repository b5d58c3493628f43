/*
 * What can happen to a sandbox. Each operation runs on a worker under the sandbox's lock: it stores
 * what is desired, and then takes the steps there itself. One that fails leaves the sandbox as it
 * was. A sandbox of another tenant, like a deleted one, is STATUS_NO_SANDBOX.
 */
#pragma once

#include "base/workers.h"
#include "control/store.h"

/* Takes no lock. A NULL `tenant` is any, and also finds builders. */
Sandbox *lifecycle_get(const char *tenant, const char *id, GError **error);
/* The same, and also one that is killed, for as long as its record is kept. */
Sandbox *lifecycle_get_even_killed(const char *tenant, const char *id, GError **error);

/* A sandbox that is locked until it is freed, with no step under way. */
Sandbox *lifecycle_hold(const char *tenant, const char *id, GError **error);

/* Returns once it runs, for at least `timeout_ms` more. `woken` says whether it did not before. */
Sandbox *lifecycle_connect(const char *tenant, const char *id, int64_t timeout_ms, bool memory,
                           bool *woken, GError **error);
/*
 * Waits for one that is on its way to running. One that resumes on any request is woken if `wake`,
 * and else returned as it is. Any other is STATUS_NO_SANDBOX.
 */
Sandbox *lifecycle_await(const char *id, bool wake, GError **error);
bool lifecycle_wakes_on_request(const Sandbox *sandbox);

bool lifecycle_set_timeout(const char *tenant, const char *id, int64_t timeout_ms, bool only_extend,
                           GError **error);
Sandbox *lifecycle_set_policy(const char *tenant, const char *id, const json_t *settings,
                              GError **error);
bool lifecycle_pause(const char *tenant, const char *id, bool memory, GError **error);
Sandbox *lifecycle_suspend(const char *tenant, const char *id, GError **error);
/* The result's `outcome` names the snapshot of the state that was replaced. */
Sandbox *lifecycle_rollback(const char *tenant, const char *id, const char *snapshot,
                            GError **error);
bool lifecycle_kill(const char *tenant, const char *id, GError **error);

/* For the reconciler: does what is due. */
bool lifecycle_reconcile(const char *id, GError **error);
/* For the reconciler: acts on what a node said at `heard_ms`. */
bool lifecycle_observe(const NodeSandbox *report, int64_t heard_ms, GError **error);
