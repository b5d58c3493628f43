#include "node/sandbox.h"

#include "base/error.h"
#include "base/log.h"
#include "node/capacity.h"
#include "node/catalog.h"
#include "node/gateway.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/report.h"

/* Between two starts of a gateway, so that a guest that can crash it gains nothing by that. */
#define GATEWAY_REST_MS 1000

bool sandbox_get(const Execution *execution, Sandbox *sandbox, GError **error)
{
    registry_get(execution->sandbox, sandbox);
    return sandbox->record.execution.generation <= execution->generation ||
           fail(error, STATUS_REFRESH_ROUTE, "the sandbox has a newer execution");
}

bool sandbox_end_vm(Sandbox *sandbox, bool wait, GError **error)
{
    g_autoptr(Vm) vm = g_steal_pointer(&sandbox->vm);
    if (!vm)
        return true;
    sandbox->record.vm.jail[0] = '\0';
    registry_put(sandbox);
    capacity_release(sandbox->record.vm.machine.resources);
    report_info();
    return (!wait || vm_kill(vm, error)) && registry_persist(&sandbox->record, error);
}

void sandbox_crash(Sandbox *sandbox, const char *reason)
{
    const char *id = sandbox->record.execution.sandbox;
    g_autoptr(GError) error = NULL;
    /* A paused one has lost nothing. */
    if (sandbox_runs(sandbox)) {
        log_warning("sandbox %s has ended: %s", id, reason);
        sandbox->record.crashed = true;
        sandbox->record.stopped_ms = now_ms();
    }
    /* The report goes first, so that the recovery need not wait for the VMM's exit to begin. */
    registry_put(&(Sandbox){sandbox->record});
    report_sandbox(id, WISH_NONE);
    if (!sandbox_end_vm(sandbox, true, &error))
        log_warning("sandbox %s: %s", id, error->message);
}

typedef struct {
    Execution execution; /* that `policy` is for; without one, only the sandbox is set */
    GBytes *policy;
    Timer *timer;
} Visit;

static void visit_free(void *data)
{
    g_autofree Visit *visit = data;
    g_clear_pointer(&visit->policy, g_bytes_unref);
}

static Visit *visit_new(const char *id)
{
    Visit *visit = g_new0(Visit, 1);
    g_strlcpy(visit->execution.sandbox, id, NAME_SIZE);
    return visit;
}

static void visit_later(void *data);

/* Ends a sandbox whose VM has gone, and sees to it that any other has a gateway that serves it. */
static void attend(void *data)
{
    const Visit *visit = data;
    const char *id = visit->execution.sandbox;
    LOCK_NAME(id);
    Sandbox sandbox;
    if (!registry_get(id, &sandbox) || !sandbox.vm)
        return;
    if (!vm_alive(sandbox.vm)) {
        sandbox_crash(&sandbox, "a process of its jail has exited");
        return;
    }

    const Execution *execution = &sandbox.record.execution;
    bool has_policy = visit->policy && execution_equal(&visit->execution, execution);
    Bytes policy = has_policy ? bytes_of_gbytes(visit->policy) : NO_BYTES;
    bool too_soon =
        !vm_has_gateway(sandbox.vm) && g_get_monotonic_time() - sandbox.vm->gateway_replaced_us <
                                           GATEWAY_REST_MS * G_TIME_SPAN_MILLISECOND;
    if (too_soon || !gateway_assign(sandbox.vm, execution, has_policy ? &policy : NULL, NULL))
        loop_post(visit_later, visit_new(id));
}

static void visit_now(void *data)
{
    Visit *visit = data;
    g_clear_pointer(&visit->timer, timer_free);
    workers_run(node.workers, attend, visit_free, visit);
}

static void visit_later(void *data)
{
    Visit *visit = data;
    timer_start(visit->timer = timer_new(visit_now, visit), GATEWAY_REST_MS);
}

static void on_member_ended(const char *id)
{
    visit_now(visit_new(id));
}

void sandbox_watch(const Sandbox *sandbox, const Bytes *policy)
{
    registry_put(sandbox);
    vm_watch(sandbox->vm, sandbox->record.execution.sandbox, on_member_ended);
    Visit visit = {sandbox->record.execution,
                   policy ? g_bytes_new(policy->data, policy->size) : NULL};
    visit_now(g_memdup2(&visit, sizeof visit));
}

static int longest_stopped_first(const void *a, const void *b)
{
    int64_t first = ((const Sandbox *)a)->record.stopped_ms;
    int64_t second = ((const Sandbox *)b)->record.stopped_ms;
    return (first > second) - (first < second);
}

bool sandbox_evict_one(void)
{
    g_autoptr(GArray) all = registry_all();
    g_array_sort(all, longest_stopped_first);
    for (unsigned i = 0; i < all->len; i++) {
        const SandboxRecord *seen = &g_array_index(all, Sandbox, i).record;
        /* The caller may hold another sandbox's lock, so waiting could deadlock. */
        g_autoptr(NameLock) lock =
            seen->paused && *seen->vm.jail ? name_try_lock(seen->execution.sandbox) : NULL;
        Sandbox sandbox;
        if (lock && registry_get(seen->execution.sandbox, &sandbox) && sandbox.vm &&
            sandbox.record.paused) {
            sandbox_end_vm(&sandbox, false, NULL);
            return true;
        }
    }
    return false;
}

static bool connect_running(const Execution *execution, JailMember member, Sandbox *sandbox,
                            GError **error)
{
    registry_get(execution->sandbox, sandbox);
    if (!sandbox_runs(sandbox) || !execution_equal(&sandbox->record.execution, execution))
        return fail(error, STATUS_REFRESH_ROUTE, "the execution has ended");

    g_autoptr(GError) fault = NULL;
    if (guest_connect(sandbox->vm, execution, &fault) &&
        (member == JAIL_BRIDGE || gateway_assign(sandbox->vm, execution, NULL, &fault)))
        return true;
    if (error_status(fault) != STATUS_DENY && vm_alive(sandbox->vm))
        return fail(error, STATUS_UNAVAILABLE, "%s", fault->message);
    sandbox_crash(sandbox, fault->message);
    return fail(error, STATUS_REFRESH_ROUTE, "the execution has ended: %s", fault->message);
}

bool sandbox_get_running(const Execution *execution, Sandbox *sandbox, GError **error)
{
    return connect_running(execution, JAIL_BRIDGE, sandbox, error);
}

bool sandbox_connect(const Execution *execution, JailMember member, GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    return connect_running(execution, member, &sandbox, error);
}

bool sandbox_configure(const Execution *execution, const NodeStart *start, GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    if (!registry_get(execution->sandbox, &sandbox))
        return true;
    sandbox.record.schedule = start->schedule;
    /* The policy first, so that a full disk does not keep it from holding. */
    return (!sandbox.vm || !vm_alive(sandbox.vm) ||
            gateway_assign(sandbox.vm, &sandbox.record.execution, &start->egress, error)) &&
           registry_update(&sandbox, error);
}

/* Whoever holds the lock may be waiting for a guest that never answers. */
static NameLock *lock_at_any_cost(const Execution *execution)
{
    NameLock *lock = name_try_lock(execution->sandbox);
    Sandbox sandbox;
    if (!lock && sandbox_get(execution, &sandbox, NULL) && sandbox.vm)
        vm_interrupt(sandbox.record.vm.jail);
    return lock ? lock : name_lock(execution->sandbox);
}

bool sandbox_delete(const Execution *execution, const char *tenant, bool keep_user_snapshots,
                    GError **error)
{
    const char *id = execution->sandbox;
    G_GNUC_UNUSED g_autoptr(NameLock) lock = lock_at_any_cost(execution);
    Sandbox sandbox;
    if (!sandbox_get(execution, &sandbox, error))
        return false;

    registry_remove(id);
    if (sandbox.vm) {
        vm_destroy(sandbox.vm);
        capacity_release(sandbox.record.vm.machine.resources);
        report_info();
    }
    g_autofree char *disk = registry_path(id, SANDBOX_DISK);
    g_autofree char *record = registry_path(id, SANDBOX_RECORD);
    storage_remove(disk);
    storage_remove(record);
    return catalog_clear(tenant, id, keep_user_snapshots, error);
}

bool sandbox_delete_snapshot(const Execution *execution, const char *tenant, const char *snapshot,
                             GError **error)
{
    char owner[NAME_SIZE];
    if (!snapshot_owner(snapshot, owner) || !g_str_equal(owner, execution->sandbox))
        return fail(error, STATUS_DENY, "the capability is for another sandbox");
    LOCK_NAME(owner);
    return catalog_remove(tenant, snapshot, error);
}
