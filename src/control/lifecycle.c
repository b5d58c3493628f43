#include "control/lifecycle.h"

#include "base/error.h"
#include "base/random.h"
#include "base/workers.h"
#include "control/nodes.h"
#include "control/reconciler.h"
#include "control/route.h"
#include "control/scheduler.h"

/* 100 random bits. */
#define ID_LENGTH 20
/* Whoever begins a step takes it; the reconciler looks only after this. */
#define STEP_GRACE_MS 2000
/* A boot that lasts this long has worked. */
#define STABLE_AFTER_MS 60000
#define MAX_FAILURES 5
/* For its events, and for a create that is repeated. */
#define KEEP_DELETED_MS (24 * 3600 * 1000)

static int64_t due_time(const Sandbox *sandbox)
{
    if (sandbox->state == STATE_DELETED)
        return sandbox->changed_ms + KEEP_DELETED_MS;
    if (state_is_step(sandbox->state))
        return now_ms() + STEP_GRACE_MS;
    if (state_next(sandbox->state, sandbox->desired) != sandbox->state)
        return now_ms() + (int64_t)sandbox->failures * 1000;
    return sandbox->deadline_ms;
}

static bool save(Sandbox *sandbox, const char *event, const char *message, GError **error)
{
    sandbox->due_ms = due_time(sandbox);
    if (!store_update(sandbox, event, message, error))
        return false;
    route_update(sandbox);
    reconciler_expect(sandbox->due_ms);
    return true;
}

static void set_state(Sandbox *sandbox, State state)
{
    g_assert(state_may_change(sandbox->state, state));
    sandbox->state = state;
    sandbox->changed_ms = now_ms();
}

/* The timeout counts only while a sandbox runs. */
static void credit_time_in_state(Sandbox *sandbox)
{
    sandbox->deadline_ms += MAX(0, now_ms() - sandbox->changed_ms);
}

static bool begin_step(Sandbox *sandbox, State step, const char *event, const char *message,
                       GError **error)
{
    if (step == STATE_BOOTING) {
        credit_time_in_state(sandbox);
        sandbox->execution.generation++;
        sandbox->execution.activation = random_id();
    }
    set_state(sandbox, step);
    return save(sandbox, event, message, error);
}

/* After these the node may still have done it, or may do it later. */
static bool is_passing(const GError *error)
{
    Status status = error_status(error);
    return status == STATUS_DISCONNECTED || status == STATUS_UNAVAILABLE;
}

static bool count_failure(Sandbox *sandbox, const char *message, int64_t when, GError **error)
{
    set_state(sandbox, ++sandbox->failures < MAX_FAILURES ? STATE_STOPPED : STATE_FAILED);
    sandbox->changed_ms = when;
    return save(sandbox, sandbox->state == STATE_FAILED ? "failed" : "stopped", message, error);
}

static bool finish_start(Sandbox *sandbox, GError **error)
{
    bool creating = sandbox->state == STATE_CREATING;
    NodeStart start = {.resources = sandbox->resources, .environment = sandbox->environment};
    if (creating)
        g_strlcpy(start.template, sandbox->template, sizeof start.template);

    g_autoptr(GError) fault = NULL;
    if (nodes_call(&sandbox->execution, NODE_START, &node_start_schema, &start, &fault)) {
        credit_time_in_state(sandbox);
        set_state(sandbox, STATE_RUNNING);
        return creating ? save(sandbox, "created", "created from its template", error)
                        : save(sandbox, "resumed", "booted from its disk", error);
    }
    if (creating) {
        sandbox->desired = STATE_DELETED;
        begin_step(sandbox, STATE_DELETING, "failed", fault->message, NULL);
    } else if (!is_passing(fault) && fault->code != STATUS_EXHAUSTED) {
        credit_time_in_state(sandbox);
        count_failure(sandbox, fault->message, now_ms(), NULL);
    }
    g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

static bool finish_delete(Sandbox *sandbox, GError **error)
{
    if (!nodes_call(&sandbox->execution, NODE_DELETE, NULL, NULL, error))
        return false;
    sandbox->environment = (TextList){0};
    set_state(sandbox, STATE_DELETED);
    return save(sandbox, NULL, NULL, error);
}

/* Takes steps until the sandbox is as desired, or can get no further. */
static bool converge(Sandbox *sandbox, GError **error)
{
    for (bool moving = true; moving;) {
        State next = state_next(sandbox->state, sandbox->desired);
        if (next != sandbox->state)
            moving = begin_step(sandbox, next, NULL, NULL, error);
        else if (next == STATE_DELETING)
            moving = finish_delete(sandbox, error);
        else if (state_is_step(next))
            moving = finish_start(sandbox, error);
        else
            return true;
    }
    return false;
}

Sandbox *lifecycle_get(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Sandbox) sandbox = store_get(id, error);
    if (sandbox &&
        (sandbox->desired == STATE_DELETED || (tenant && !g_str_equal(sandbox->tenant, tenant)))) {
        fail(error, STATUS_NO_SANDBOX, "sandbox %s was not found", id);
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

Sandbox *lifecycle_await(const char *id, GError **error)
{
    LOCK_NAME(id);
    g_autoptr(Sandbox) sandbox = lifecycle_get(NULL, id, error);
    if (!sandbox || !converge(sandbox, error))
        return NULL;
    if (sandbox->state != STATE_RUNNING) {
        fail(error, STATUS_NO_SANDBOX, "sandbox %s is %s", id, state_names[sandbox->state]);
        return NULL;
    }
    return g_steal_pointer(&sandbox);
}

static Sandbox *create_new(const Sandbox *wish, int64_t timeout_ms, GError **error)
{
    Placement placement;
    if (!scheduler_place(wish->template, &placement, error))
        return NULL;

    g_autoptr(Sandbox) sandbox = g_memdup2(wish, sizeof *wish);
    Execution *execution = &sandbox->execution;
    *execution = (Execution){.generation = 1, .activation = random_id()};
    random_name(execution->sandbox, ID_LENGTH);
    g_strlcpy(execution->node, placement.node, NAME_SIZE);
    g_strlcpy(execution->substrate, placement.substrate, NAME_SIZE);
    sandbox->resources = placement.resources;
    sandbox->state = STATE_CREATING;
    sandbox->desired = STATE_RUNNING;
    sandbox->created_ms = sandbox->changed_ms = now_ms();
    sandbox->deadline_ms = sandbox->created_ms + timeout_ms;
    sandbox->due_ms = due_time(sandbox);

    LOCK_NAME(execution->sandbox);
    if (!store_insert(sandbox, error))
        return NULL;
    if (converge(sandbox, error))
        return g_steal_pointer(&sandbox);

    /* Nobody has learnt its ID, so nothing of it need stay. */
    if (sandbox->desired == STATE_DELETED && converge(sandbox, NULL))
        store_erase(execution->sandbox, NULL);
    return NULL;
}

Sandbox *lifecycle_create(const Sandbox *wish, int64_t timeout_ms, GError **error)
{
    if (!*wish->idempotency_key)
        return create_new(wish, timeout_ms, error);

    g_autofree char *name = g_strconcat(wish->tenant, "/", wish->idempotency_key, NULL);
    LOCK_NAME(name);
    g_autoptr(GError) fault = NULL;
    g_autoptr(Sandbox) earlier =
        store_get_by_idempotency_key(wish->tenant, wish->idempotency_key, &fault);
    if (error_status(fault) == STATUS_NO_SANDBOX)
        return create_new(wish, timeout_ms, error);
    if (!earlier)
        g_propagate_error(error, g_steal_pointer(&fault));
    else if (earlier->desired == STATE_DELETED)
        fail(error, STATUS_CONFLICT, "the sandbox made with this Idempotency-Key has been killed");
    else
        return lifecycle_await(earlier->execution.sandbox, error);
    return NULL;
}

Sandbox *lifecycle_connect(const char *tenant, const char *id, int64_t timeout_ms, bool *woken,
                           GError **error)
{
    LOCK_NAME(id);
    g_autoptr(Sandbox) sandbox = lifecycle_get(tenant, id, error);
    if (!sandbox)
        return NULL;
    *woken = sandbox->state == STATE_FAILED;
    if (*woken) {
        sandbox->failures = 0;
        set_state(sandbox, STATE_STOPPED);
    }
    if (!converge(sandbox, error))
        return NULL;
    if (sandbox->deadline_ms < now_ms() + timeout_ms) {
        sandbox->deadline_ms = now_ms() + timeout_ms;
        if (!save(sandbox, NULL, NULL, error))
            return NULL;
    }
    return g_steal_pointer(&sandbox);
}

bool lifecycle_set_timeout(const char *tenant, const char *id, int64_t timeout_ms, GError **error)
{
    LOCK_NAME(id);
    g_autoptr(Sandbox) sandbox = lifecycle_get(tenant, id, error);
    if (!sandbox || !converge(sandbox, error))
        return false;
    sandbox->deadline_ms = now_ms() + timeout_ms;
    g_autofree char *message =
        g_strdup_printf("its timeout was set to %" G_GINT64_FORMAT " s", timeout_ms / 1000);
    return save(sandbox, "updated", message, error);
}

static bool kill_sandbox(Sandbox *sandbox, const char *reason, GError **error)
{
    sandbox->desired = STATE_DELETED;
    return begin_step(sandbox, STATE_DELETING, "killed", reason, error) && converge(sandbox, error);
}

bool lifecycle_kill(const char *tenant, const char *id, GError **error)
{
    LOCK_NAME(id);
    g_autoptr(Sandbox) sandbox = lifecycle_get(tenant, id, error);
    return sandbox && kill_sandbox(sandbox, "killed on request", error);
}

bool lifecycle_reconcile(const char *id, GError **error)
{
    LOCK_NAME(id);
    g_autoptr(Sandbox) sandbox = store_get(id, error);
    if (!sandbox)
        return false;
    if (sandbox->due_ms > now_ms())
        return true;
    if (sandbox->state == STATE_DELETED)
        return store_erase(id, error);

    /* Only its node knows whether it ran all the time that the timeout counts. */
    if (!nodes_wait(sandbox->execution.node, error))
        return false;
    if (sandbox->state == STATE_RUNNING || sandbox->state == STATE_FAILED)
        return kill_sandbox(sandbox, "killed because its timeout passed", error);
    return converge(sandbox, error);
}

bool lifecycle_observe_end(const NodeSandbox *report, GError **error)
{
    LOCK_NAME(report->execution.sandbox);
    g_autoptr(Sandbox) sandbox = store_get(report->execution.sandbox, error);
    if (!sandbox)
        return false;
    if (sandbox->state != STATE_RUNNING ||
        sandbox->execution.generation > report->execution.generation)
        return true;

    if (report->stopped_ms - sandbox->changed_ms > STABLE_AFTER_MS || !report->crashed)
        sandbox->failures = 0;
    if (report->crashed)
        return count_failure(sandbox, "its VM ended; its processes and unsynced writes are lost",
                             report->stopped_ms, error);
    set_state(sandbox, STATE_STOPPED);
    sandbox->changed_ms = report->stopped_ms;
    return save(sandbox, "stopped", "Space was stopped; its disk is kept, and its processes are not",
                error);
}
