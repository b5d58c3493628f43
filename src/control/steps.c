#include "control/steps.h"

#include "base/error.h"
#include "base/loop.h"
#include "base/random.h"
#include "base/sealed.h"
#include "control/egress/credentials.h"
#include "control/egress/network.h"
#include "control/nodes.h"
#include "control/reconciler.h"
#include "control/route.h"
#include "control/versions.h"

/* Whoever begins a step takes it; the reconciler looks only after this. */
#define STEP_GRACE_MS 2000
/* An execution that lasts this long has worked. */
#define STABLE_AFTER_MS 60000
/* Its checkpoint may be what makes it crash. */
#define BOOT_AFTER_FAILURES 3
#define MAX_FAILURES 5
#define LONGEST_BACKOFF_EXPONENT 8
/* For its events, and for a create that is repeated. */
#define KEEP_DELETED_MS (24 * 3600 * 1000)

static int64_t after(int64_t start_ms, uint32_t seconds)
{
    return seconds ? start_ms + seconds * INT64_C(1000) : INT64_MAX;
}

static int64_t next_work_time(const Sandbox *sandbox)
{
    if (state_next(sandbox->state, sandbox->desired) != sandbox->state)
        return now_ms();
    if (sandbox->state == STATE_RUNNING)
        return sandbox->deadline_ms;
    int64_t expiry = after(sandbox->stopped_ms, sandbox->policy.expire_after_seconds);
    int64_t suspension = after(sandbox->stopped_ms, sandbox->policy.suspend_after_seconds);
    return sandbox->state == STATE_PAUSED || sandbox->state == STATE_STOPPED
               ? MIN(expiry, suspension)
               : expiry;
}

int64_t steps_due_time(const Sandbox *sandbox)
{
    if (sandbox->state == STATE_DELETED)
        return now_ms() + KEEP_DELETED_MS;
    if (state_is_step(sandbox->state))
        return now_ms() + STEP_GRACE_MS;

    int64_t due = next_work_time(sandbox);
    if (due <= now_ms() && sandbox->failures > 1)
        return now_ms() + (INT64_C(250) << MIN(sandbox->failures, LONGEST_BACKOFF_EXPONENT));
    return due == INT64_MAX ? 0 : due;
}

bool steps_save(Sandbox *sandbox, const char *event, const char *message, GError **error)
{
    sandbox->due_ms = steps_due_time(sandbox);
    if (!store_update(sandbox, event, message, error))
        return false;
    route_update(sandbox);
    if (sandbox->due_ms)
        reconciler_expect(sandbox->due_ms);
    return true;
}

/* The timeout counts only while a sandbox runs. */
static void enter(Sandbox *sandbox, State state, int64_t when_ms)
{
    g_assert(state_may_change(sandbox->state, state));
    if (sandbox->state == STATE_RUNNING)
        sandbox->stopped_ms = when_ms;
    if (state == STATE_RUNNING)
        sandbox->deadline_ms += MAX(0, when_ms - sandbox->stopped_ms);
    sandbox->state = state;
}

bool steps_begin(Sandbox *sandbox, State step, const char *event, const char *message,
                 GError **error)
{
    sandbox->origin = sandbox->state;
    sandbox->attempt = random_id();
    enter(sandbox, step, now_ms());
    return steps_save(sandbox, event, message, error);
}

bool steps_note_end(Sandbox *sandbox, bool crashed, int64_t when_ms, GError **error)
{
    if (!crashed || when_ms - sandbox->started_ms > STABLE_AFTER_MS)
        sandbox->failures = 0;
    sandbox->failures += crashed;
    sandbox->memory = sandbox->failures < BOOT_AFTER_FAILURES;
    if (sandbox->failures >= MAX_FAILURES) {
        enter(sandbox, sandbox->desired = STATE_FAILED, when_ms);
        return steps_save(sandbox, "failed", "its VM keeps ending; its disk is kept", error);
    }
    enter(sandbox, crashed ? STATE_STOPPED : STATE_PAUSED, when_ms);
    return crashed ? steps_save(sandbox, "crashed", "its VM ended", error)
                   : steps_save(sandbox, "paused", "saved because Space was stopped", error);
}

static NodeStart start_request(const Sandbox *sandbox)
{
    NodeStart start = {.rollback = sandbox->state == STATE_ROLLING_BACK,
                       .copies = sandbox->copies,
                       .mounts = sandbox->mounts,
                       .resources = sandbox->resources,
                       .schedule = sandbox->policy.schedule,
                       .environment = sandbox->environment,
                       .user = sandbox->user,
                       .directory = sandbox->directory};
    bool resuming = sandbox->state == STATE_RESUMING;
    start.boot = resuming && !sandbox->memory;
    g_strlcpy(start.snapshot, resuming ? sandbox->head : sandbox->source, NAME_SIZE);
    g_strlcpy(start.head, sandbox->head, NAME_SIZE);
    if (sandbox->state == STATE_CREATING && !*sandbox->source) {
        g_strlcpy(start.template, sandbox->version, NAME_SIZE);
        /* Only `base` has no processes for a builder to inherit. */
        start.boot = sandbox->builder && template_kind(sandbox->version) != TEMPLATE_BASE;
    }
    return start;
}

/* The request then borrows from `*version`. */
static bool add_start_command(const Sandbox *sandbox, NodeStart *start, Version **version,
                              GError **error)
{
    if (sandbox->builder || template_kind(sandbox->version) != TEMPLATE_VERSION)
        return true;
    if (!(*version = versions_get(sandbox->version, error)))
        return false;
    start->start_command = (*version)->defaults.start;
    start->ready_command = (*version)->defaults.ready;
    return true;
}

/* Says what was lost, and where to find it. */
static char *describe_start(const Sandbox *sandbox, const NodeOutcome *outcome)
{
    GString *text = g_string_new(NULL);
    if (sandbox->state == STATE_CREATING)
        g_string_printf(text, "created from %s",
                        *sandbox->source ? sandbox->source : sandbox->alias);
    else if (sandbox->state == STATE_ROLLING_BACK)
        g_string_printf(text, "rolled back to %s", sandbox->source);
    else if (outcome->booted)
        g_string_printf(text, "booted from its disk: its processes%s are lost",
                        *sandbox->head ? "" : " and unsynced writes");
    else if (outcome->memory_ms)
        g_string_printf(text,
                        "restored from its last checkpoint: the last %" G_GINT64_FORMAT
                        " s of its processes' work and unsynced writes are lost",
                        MAX(0, sandbox->stopped_ms - outcome->memory_ms) / 1000 + 1);
    else
        g_string_assign(text, "resumed with its processes");
    if (*outcome->kept)
        g_string_append_printf(text, "; its earlier state is kept as %s", outcome->kept);
    return g_string_free(text, FALSE);
}

static const char *start_event(const Sandbox *sandbox)
{
    if (sandbox->state == STATE_RESUMING)
        return sandbox->origin == STATE_STOPPED && !*sandbox->head ? "recovered" : "resumed";
    return sandbox->state == STATE_CREATING ? "created" : "rolled_back";
}

static bool start_on_node(Sandbox *sandbox, GError **error)
{
    auto_secret_buffer Buffer egress = {0};
    if (!network_compile(sandbox, &egress, error))
        return false;
    NodeStart start = start_request(sandbox);
    start.egress = buffer_bytes(&egress);
    g_autoptr(Version) version = NULL;
    if (!add_start_command(sandbox, &start, &version, error))
        return false;
    if (sandbox->origin == STATE_PAUSED && !start.rollback && !start.boot && *sandbox->head) {
        g_autoptr(GError) fault = NULL;
        if (nodes_call(sandbox, &(NodeCall){NODE_RESUME, &node_start_schema, &start}, &fault))
            return true;
        if (error_status(fault) != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
    if (!nodes_call(sandbox,
                    &(NodeCall){NODE_START, &node_start_schema, &start, &node_outcome_schema,
                                &sandbox->outcome, .next_execution = true},
                    error))
        return false;
    sandbox->execution.generation++;
    sandbox->execution.activation = sandbox->attempt;
    return true;
}

bool steps_configure(const Sandbox *sandbox, GError **error)
{
    auto_secret_buffer Buffer egress = {0};
    if (!network_compile(sandbox, &egress, error))
        return false;
    NodeStart start = {.schedule = sandbox->policy.schedule, .egress = buffer_bytes(&egress)};
    return nodes_call(sandbox, &(NodeCall){NODE_CONFIGURE, &node_start_schema, &start}, error);
}

typedef struct {
    const char *event;
    char *message;
    State state;
} Result;

static bool finish_start(Sandbox *sandbox, Result *result, GError **error)
{
    if (!start_on_node(sandbox, error))
        return false;
    *result =
        (Result){start_event(sandbox), describe_start(sandbox, &sandbox->outcome), STATE_RUNNING};
    if (sandbox->state == STATE_ROLLING_BACK)
        sandbox->desired = STATE_RUNNING;
    sandbox->head[0] = '\0';
    sandbox->started_ms = now_ms();
    return true;
}

static bool finish_save(Sandbox *sandbox, Result *result, GError **error)
{
    bool pausing = sandbox->state == STATE_PAUSING;
    NodeSave save = {sandbox->memory, REASON_PAUSE, sandbox->only_if_idle};
    SnapshotInfo head;
    NodeStart start = {0};
    g_strlcpy(start.head, sandbox->head, NAME_SIZE);
    NodeCall pause = {NODE_PAUSE, &node_save_schema, &save, &snapshot_info_schema, &head};
    NodeCall suspend = {NODE_SUSPEND, &node_start_schema, &start, &snapshot_info_schema, &head};
    if (!nodes_call(sandbox, pausing ? &pause : &suspend, error))
        return false;
    g_strlcpy(sandbox->head, head.id, NAME_SIZE);
    sandbox->memory = head.memory;
    sandbox->failures = 0;
    *result = (Result){pausing ? "paused" : "suspended",
                       g_strdup_printf("%s %s as %s",
                                       head.memory ? "its memory and disk are" : "its disk is",
                                       pausing ? "saved" : "stored", head.id),
                       !pausing      ? STATE_SUSPENDED
                       : head.memory ? STATE_PAUSED
                                     : STATE_STOPPED};
    return true;
}

static bool finish_delete(Sandbox *sandbox, Result *result, GError **error)
{
    bool has_snapshots;
    if (!credentials_release(sandbox->execution.sandbox, error) ||
        !store_has_snapshots(sandbox->execution.sandbox, &has_snapshots, error) ||
        !nodes_call(sandbox,
                    &(NodeCall){NODE_DELETE, &node_delete_schema,
                                &(NodeDelete){.keep_user_snapshots = has_snapshots},
                                .next_execution = true},
                    error))
        return false;
    /* Sandboxes that are made from its snapshots inherit it. */
    if (!has_snapshots)
        sandbox->environment = (TextList){0};
    result->state = STATE_DELETED;
    return true;
}

static bool is_fault_of_node(const GError *fault)
{
    Status status = error_status(fault);
    return status == STATUS_EXHAUSTED || status == STATUS_NO_SPACE || status == STATUS_UNAVAILABLE;
}

/* The node has not done it, and will not. */
static void abandon_step(Sandbox *sandbox, const GError *fault)
{
    State step = sandbox->state;
    g_autofree char *message = g_strdup_printf("%s failed: %s", state_names[step], fault->message);
    if (step == STATE_CREATING) {
        sandbox->desired = STATE_DELETED;
        steps_begin(sandbox, STATE_DELETING, "failed", message, NULL);
        return;
    }

    sandbox->failures++;
    if (step == STATE_RESUMING && sandbox->failures >= MAX_FAILURES && !is_fault_of_node(fault))
        sandbox->origin = sandbox->desired = STATE_FAILED;
    else if (step != STATE_RESUMING)
        sandbox->desired = sandbox->origin;
    enter(sandbox, sandbox->origin, now_ms());
    if (sandbox->state == STATE_RUNNING && fault->code == STATUS_REFRESH_ROUTE)
        steps_note_end(sandbox, true, now_ms(), NULL);
    else
        steps_save(sandbox, fault->code == STATUS_CONFLICT ? NULL : "error", message, NULL);
}

static bool finish_step(Sandbox *sandbox, GError **error)
{
    static bool (*const finish[STATE_COUNT])(Sandbox *, Result *, GError **) = {
        [STATE_CREATING] = finish_start,     [STATE_RESUMING] = finish_start,
        [STATE_ROLLING_BACK] = finish_start, [STATE_PAUSING] = finish_save,
        [STATE_SUSPENDING] = finish_save,    [STATE_DELETING] = finish_delete,
    };
    Result result = {0};
    g_autoptr(GError) fault = NULL;
    if (finish[sandbox->state](sandbox, &result, &fault)) {
        g_autofree char *message = result.message;
        enter(sandbox, result.state, now_ms());
        return steps_save(sandbox, result.event, message, error);
    }

    /* With no answer it may have been done, so the step stays, to be repeated. */
    bool unanswered = error_status(fault) == STATUS_DISCONNECTED;
    if (sandbox->state == STATE_CREATING || (!unanswered && sandbox->state != STATE_DELETING))
        abandon_step(sandbox, fault);
    return fail(error, fault->code == STATUS_REFRESH_ROUTE ? STATUS_CONFLICT : error_status(fault),
                "%s", fault->message);
}

bool steps_converge(Sandbox *sandbox, GError **error)
{
    for (;;) {
        State next = state_next(sandbox->state, sandbox->desired);
        if (next == sandbox->state && !state_is_step(next))
            return true;
        if (!(next == sandbox->state ? finish_step(sandbox, error)
                                     : steps_begin(sandbox, next, NULL, NULL, error)))
            return false;
    }
}
