#include "control/lifecycle.h"

#include "base/error.h"
#include "control/nodes.h"
#include "control/steps.h"

/* What a sandbox gets when a request wakes it, unless it had a longer timeout. */
#define WAKE_TIMEOUT_MS 300000
#define SUSPEND_ATTEMPTS 3

static bool fail_missing(const char *id, GError **error)
{
    return fail(error, STATUS_NO_SANDBOX, "sandbox %s was not found", id);
}

Sandbox *lifecycle_get_even_killed(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = store_get(id, error);
    if (sandbox && tenant && (sandbox->builder || !g_str_equal(sandbox->tenant, tenant))) {
        fail_missing(id, error);
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

Sandbox *lifecycle_get(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get_even_killed(tenant, id, error);
    if (sandbox && sandbox->desired == STATE_DELETED) {
        fail_missing(id, error);
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

/* The node's survey comes first: it needs the lock, and says whether the record is still true. */
static Sandbox *lock_sandbox(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) seen = lifecycle_get_even_killed(tenant, id, error);
    if (!seen || !nodes_wait(seen->execution.node, error))
        return NULL;
    g_autoptr(NameLock) lock = name_lock(id);
    Sandbox *sandbox = store_get(id, error);
    if (sandbox)
        sandbox->lock = g_steal_pointer(&lock);
    return sandbox;
}

static Sandbox *lock_living(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = lock_sandbox(tenant, id, error);
    if (sandbox && sandbox->desired == STATE_DELETED) {
        fail_missing(id, error);
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

Sandbox *lifecycle_hold(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = lock_living(tenant, id, error);
    g_autoptr(GError) fault = NULL;
    if (sandbox && !steps_converge(sandbox, &fault) &&
        (state_is_step(sandbox->state) || sandbox->desired == STATE_DELETED)) {
        g_propagate_error(error, g_steal_pointer(&fault));
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

/* For a caller who waits: if it fails, the reconciler does not go on trying. */
static bool pursue(Sandbox *sandbox, State desired, bool memory, GError **error)
{
    Sandbox before = *sandbox;
    sandbox->desired = desired;
    sandbox->memory = memory;
    sandbox->failures = 0;
    if (steps_converge(sandbox, error))
        return true;
    if (sandbox->state == before.state) {
        sandbox->desired = before.desired;
        sandbox->memory = before.memory;
        sandbox->failures = before.failures;
        steps_save(sandbox, NULL, NULL, NULL);
    }
    return false;
}

/* Of its running time; `deadline_ms` moves on by as long as it does not run. */
static void set_remaining(Sandbox *sandbox, int64_t timeout_ms, bool only_extend)
{
    int64_t deadline =
        (sandbox->state == STATE_RUNNING ? now_ms() : sandbox->stopped_ms) + timeout_ms;
    if (only_extend && deadline <= sandbox->deadline_ms)
        return;
    sandbox->deadline_ms = deadline;
    sandbox->timeout_ms = timeout_ms;
}

static bool wake_up(Sandbox *sandbox, int64_t timeout_ms, bool memory, GError **error)
{
    set_remaining(sandbox, timeout_ms, true);
    return pursue(sandbox, STATE_RUNNING, memory && sandbox->memory, error);
}

Sandbox *lifecycle_connect(const char *tenant, const char *id, int64_t timeout_ms, bool memory,
                           bool *woken, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_hold(tenant, id, error);
    if (!sandbox)
        return NULL;
    *woken = sandbox->state != STATE_RUNNING;
    if (*woken)
        return wake_up(sandbox, timeout_ms, memory, error) ? g_steal_pointer(&sandbox) : NULL;
    set_remaining(sandbox, timeout_ms, true);
    return steps_save(sandbox, NULL, NULL, error) ? g_steal_pointer(&sandbox) : NULL;
}

/* As on E2B, traffic never makes a sandbox boot. */
bool lifecycle_wakes_on_request(const Sandbox *sandbox)
{
    return sandbox->policy.auto_resume && sandbox->memory &&
           (sandbox->state == STATE_PAUSED || sandbox->state == STATE_SUSPENDED);
}

Sandbox *lifecycle_await(const char *id, bool wake, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_hold(NULL, id, error);
    if (!sandbox)
        return NULL;
    if (lifecycle_wakes_on_request(sandbox)) {
        if (wake && !wake_up(sandbox, MAX(sandbox->timeout_ms, WAKE_TIMEOUT_MS), true, error))
            return NULL;
    } else if (sandbox->state != STATE_RUNNING) {
        fail(error, STATUS_NO_SANDBOX, "sandbox %s is %s", id, state_names[sandbox->state]);
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

bool lifecycle_set_timeout(const char *tenant, const char *id, int64_t timeout_ms, bool only_extend,
                           GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_hold(tenant, id, error);
    if (!sandbox)
        return false;
    set_remaining(sandbox, timeout_ms, only_extend);
    g_autofree char *message =
        g_strdup_printf("its timeout was set to %" G_GINT64_FORMAT " s", timeout_ms / 1000);
    return steps_save(sandbox, only_extend ? NULL : "updated", message, error);
}

Sandbox *lifecycle_set_policy(const char *tenant, const char *id, const json_t *settings,
                              GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_hold(tenant, id, error);
    if (!sandbox || !policy_apply(&sandbox->policy, settings, error))
        return NULL;
    if (!steps_configure(sandbox, error) ||
        !steps_save(sandbox, "updated", "its policy was changed", error))
        return NULL;
    return g_steal_pointer(&sandbox);
}

bool lifecycle_pause(const char *tenant, const char *id, bool memory, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_hold(tenant, id, error);
    if (!sandbox)
        return false;
    if (sandbox->state != STATE_RUNNING)
        return fail(error, STATUS_CONFLICT, "sandbox %s is already %s", id,
                    state_names[sandbox->state]);
    return pursue(sandbox, STATE_PAUSED, memory, error) && store_sync(error);
}

Sandbox *lifecycle_suspend(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_hold(tenant, id, error);
    if (!sandbox)
        return NULL;
    bool was_running = sandbox->state == STATE_RUNNING;
    if (pursue(sandbox, STATE_SUSPENDED, was_running || sandbox->memory, error))
        return store_sync(error) ? g_steal_pointer(&sandbox) : NULL;
    if (was_running && sandbox->state == STATE_PAUSED)
        pursue(sandbox, STATE_RUNNING, true, NULL);
    return NULL;
}

Sandbox *lifecycle_rollback(const char *tenant, const char *id, const char *snapshot,
                            GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_hold(tenant, id, error);
    if (!sandbox)
        return NULL;
    char owner[NAME_SIZE];
    if (!snapshot_owner(snapshot, owner) || !g_str_equal(owner, id)) {
        fail(error, STATUS_NOT_FOUND, "sandbox %s has no snapshot %.100s", id, snapshot);
        return NULL;
    }
    g_strlcpy(sandbox->source, snapshot, NAME_SIZE);
    if (sandbox->state != STATE_RUNNING)
        set_remaining(sandbox, sandbox->timeout_ms, true);
    if (!steps_begin(sandbox, STATE_ROLLING_BACK, NULL, NULL, error) ||
        !steps_converge(sandbox, error))
        return NULL;
    return g_steal_pointer(&sandbox);
}

static bool kill_sandbox(Sandbox *sandbox, const char *reason, GError **error)
{
    sandbox->desired = STATE_DELETED;
    return steps_begin(sandbox, STATE_DELETING, "killed", reason, error) &&
           steps_converge(sandbox, error);
}

bool lifecycle_kill(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = lock_living(tenant, id, error);
    return sandbox && kill_sandbox(sandbox, "killed on request", error);
}

/* Its record stays for as long as a snapshot of it does. */
static bool forget(Sandbox *sandbox, GError **error)
{
    bool has_snapshots;
    if (!store_has_snapshots(sandbox->execution.sandbox, &has_snapshots, error))
        return false;
    if (has_snapshots)
        return steps_save(sandbox, NULL, NULL, error);
    return nodes_call(sandbox,
                      &(NodeCall){NODE_DELETE, &node_delete_schema,
                                  &(NodeDelete){.keep_user_snapshots = false},
                                  .next_execution = true},
                      error) &&
           store_erase(sandbox->execution.sandbox, error);
}

static bool has_passed(int64_t start_ms, uint32_t seconds)
{
    return seconds > 0 && start_ms + seconds * INT64_C(1000) <= now_ms();
}

static bool pause_by_policy(Sandbox *sandbox, GError **error)
{
    sandbox->desired = STATE_PAUSED;
    sandbox->memory = sandbox->policy.pause_memory;
    return steps_converge(sandbox, error);
}

bool lifecycle_reconcile(const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = lock_sandbox(NULL, id, error);
    if (!sandbox)
        return false;
    if (sandbox->due_ms == 0 || sandbox->due_ms > now_ms())
        return true;
    if (sandbox->state == STATE_DELETED)
        return forget(sandbox, error);
    if (state_is_step(sandbox->state) ||
        state_next(sandbox->state, sandbox->desired) != sandbox->state)
        return steps_converge(sandbox, error);

    const Policy *policy = &sandbox->policy;
    if (sandbox->state == STATE_RUNNING)
        return policy->on_timeout == ON_TIMEOUT_PAUSE
                   ? pause_by_policy(sandbox, error)
                   : kill_sandbox(sandbox, "killed because its timeout passed", error);
    if (has_passed(sandbox->stopped_ms, policy->expire_after_seconds))
        return kill_sandbox(sandbox, "killed because it expired", error);
    sandbox->desired = STATE_SUSPENDED;
    return steps_converge(sandbox, error);
}

bool lifecycle_observe(const NodeSandbox *report, int64_t heard_ms, GError **error)
{
    LOCK_NAME(report->execution.sandbox);
    g_autoptr(Sandbox) sandbox = store_get(report->execution.sandbox, error);
    if (!sandbox)
        return false;
    if (sandbox->started_ms >= heard_ms ||
        sandbox->execution.generation > report->execution.generation)
        return true;

    if (sandbox->state == STATE_RUNNING && report->wish == WISH_PAUSE) {
        sandbox->only_if_idle = true;
        return pause_by_policy(sandbox, error);
    }
    if (sandbox->state == STATE_RUNNING && !report->running)
        return steps_note_end(sandbox, report->crashed, report->stopped_ms, error);

    /* After a few failures the reconciler's own pace holds. */
    bool rests = sandbox->desired == STATE_PAUSED || sandbox->desired == STATE_STOPPED;
    if (report->wish != WISH_SUSPEND || !rests || sandbox->failures >= SUSPEND_ATTEMPTS)
        return true;
    sandbox->desired = STATE_SUSPENDED;
    return steps_converge(sandbox, error);
}
