/*
 * The sandbox manager is this file, start.h, save.h, suspend.h and adopt.h. Each operation runs on
 * a worker, holds LOCK_NAME(the sandbox's ID), and can be repeated. Those that take a Sandbox need
 * it held.
 */
#pragma once

#include "node/registry.h"

/* The sandbox, if it has had no execution after this one. It is all zeroes if it is not here. */
bool sandbox_get(const Execution *execution, Sandbox *sandbox, GError **error);
/* The sandbox, if this execution runs, with its bridge verified. One that fails that is ended. */
bool sandbox_get_running(const Execution *execution, Sandbox *sandbox, GError **error);

/*
 * Registers a sandbox that has a VM, watches for its end, and keeps its gateway alive. That gets
 * `policy`, which may be NULL, a moment later: until then the guest's traffic waits.
 */
void sandbox_watch(const Sandbox *sandbox, const Bytes *policy);
/* Ends its VM, if it has one. `wait` returns only once that can no longer write the disk. */
bool sandbox_end_vm(Sandbox *sandbox, bool wait, GError **error);
/* The same, for one that has failed, and tells the control plane. */
void sandbox_crash(Sandbox *sandbox, const char *reason);

/* Takes the VM from the sandbox that has been paused longest, if any is free to lock. */
bool sandbox_evict_one(void);

/* Makes guest_channel() work for the execution. */
bool sandbox_connect(const Execution *execution, JailMember member, GError **error);
bool sandbox_configure(const Execution *execution, const NodeStart *start, GError **error);
bool sandbox_delete(const Execution *execution, const char *tenant, bool keep_user_snapshots,
                    GError **error);
bool sandbox_delete_snapshot(const Execution *execution, const char *tenant, const char *snapshot,
                             GError **error);
