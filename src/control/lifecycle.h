/*
 * What can happen to a sandbox. Each operation runs on a worker under the sandbox's lock: it stores
 * what is desired, and then takes the steps there itself. If the process dies between two steps,
 * the record is still due, and the reconciler takes the rest.
 *
 * A sandbox of another tenant, like a deleted one, is STATUS_NO_SANDBOX.
 */
#pragma once

#include "control/store.h"

/*
 * `wish` gives the tenant, the template and the caller's options. With an idempotency key that the
 * tenant has used, returns that sandbox.
 */
Sandbox *lifecycle_create(const Sandbox *wish, int64_t timeout_ms, GError **error);

/* Takes no lock. A NULL `tenant` is any. */
Sandbox *lifecycle_get(const char *tenant, const char *id, GError **error);

/* Returns once it runs, for at least `timeout_ms` more. `woken` says whether it did not before. */
Sandbox *lifecycle_connect(const char *tenant, const char *id, int64_t timeout_ms, bool *woken,
                           GError **error);
/* Waits for one that is on its way to running; any other is STATUS_NO_SANDBOX. */
Sandbox *lifecycle_await(const char *id, GError **error);
bool lifecycle_set_timeout(const char *tenant, const char *id, int64_t timeout_ms, GError **error);
bool lifecycle_kill(const char *tenant, const char *id, GError **error);

/* For the reconciler: does what is due. */
bool lifecycle_reconcile(const char *id, GError **error);
/* For the reconciler: notes that an execution has ended by itself. */
bool lifecycle_observe_end(const NodeSandbox *report, GError **error);
