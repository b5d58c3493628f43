#include "node/start.h"

#include <fcntl.h>

#include "base/error.h"
#include "base/log.h"
#include "node/capacity.h"
#include "node/catalog.h"
#include "node/drain.h"
#include "node/gateway.h"
#include "node/guest.h"
#include "node/mounts.h"
#include "node/node.h"
#include "node/origin.h"
#include "node/report.h"
#include "node/restore.h"
#include "node/sandbox.h"
#include "node/save.h"

/* How long a boot waits for the template's ready command. */
#define NEW_READY_TIMEOUT_MS 300000
#define READY_TIMEOUT_MS 30000

typedef struct {
    Sandbox old;
    SandboxRecord record; /* the new */
    const NodeStart *start;
    NodeOutcome *outcome;
    bool has_own_disk; /* the VM runs on the sandbox's disk, not on one at VM_DISK */
} Start;

static bool keep_suspended(Start *job, GError **error)
{
    const char *head = job->start->head;
    g_autoptr(Snapshot) fetched = catalog_open(job->record.tenant, head, SNAPSHOT_DISK_ONLY, error);
    g_strlcpy(job->outcome->kept, head, NAME_SIZE);
    return fetched && catalog_keep(head, REASON_ROLLBACK, error);
}

static bool freeze_old(Start *job, SnapshotReason reason, SnapshotInfo *info, GError **error)
{
    Execution running = job->old.record.execution;
    return sandbox_get_running(&running, &job->old, error) &&
           save_freeze(&job->old, &(NodeSave){true, reason}, info, error);
}

/* A guest that hangs is one to roll back. Only its disk and its last checkpoint can be kept. */
static bool freeze_or_end_old(Start *job, SnapshotReason reason, SnapshotInfo *info, GError **error)
{
    g_autoptr(GError) fault = NULL;
    if (freeze_old(job, reason, info, &fault))
        return true;
    if (error_status(fault) != STATUS_TIMEOUT || !job->old.vm) {
        g_propagate_error(error, g_steal_pointer(&fault));
        return false;
    }
    sandbox_crash(&job->old, fault->message);
    save_keep_checkpoint(&job->old);
    return save_take(&job->old, &(NodeSave){false, reason}, info, error);
}

/* No start discards what only the sandbox's VM or disk has. */
static bool keep_replaced(Start *job, const Snapshot *snapshot, GError **error)
{
    Sandbox *old = &job->old;
    const char *id = snapshot->record.info.id;
    SnapshotReason reason = job->start->rollback ? REASON_ROLLBACK : REASON_RECOVERY;
    SnapshotInfo info = {0};
    if (!*old->record.execution.sandbox)
        return !job->start->rollback || !*job->start->head || keep_suspended(job, error);

    if (sandbox_runs(old)) {
        if (!freeze_or_end_old(job, reason, &info, error))
            return false;
    } else if (old->record.paused && save_disk_matches(old, old->record.latest)) {
        if (g_str_equal(old->record.latest, id) && !job->start->rollback)
            return true;
        if (!catalog_keep(old->record.latest, reason, error))
            return false;
        g_strlcpy(info.id, old->record.latest, NAME_SIZE);
    } else if (!save_disk_matches(old, id) &&
               !save_take(old, &(NodeSave){false, reason}, &info, error)) {
        return false;
    }
    g_strlcpy(job->outcome->kept, info.id, NAME_SIZE);
    return true;
}

static Vm *from_snapshot(Start *job, const char *id, bool boot, GError **error)
{
    uint32_t copies = boot ? SNAPSHOT_DISK_ONLY : MAX(job->start->copies, 1);
    g_autoptr(Snapshot) snapshot = catalog_open(job->record.tenant, id, copies, error);
    g_autoptr(Vm) vm = snapshot ? restore_launch(snapshot, false, error) : NULL;
    if (!vm || !keep_replaced(job, snapshot, error) || !restore_finish(vm, snapshot, error))
        return NULL;

    job->outcome->booted = !snapshot->devices;
    g_strlcpy(job->record.latest, id, NAME_SIZE);
    if (snapshot->devices)
        g_strlcpy(job->record.checkpoint, id, NAME_SIZE);
    return g_steal_pointer(&vm);
}

static Vm *from_own_disk(Start *job, GError **error)
{
    g_autofree char *path = registry_path(job->record.execution.sandbox, SANDBOX_DISK);
    auto_fd int disk = storage_open(path, O_RDWR, error);
    g_autoptr(Vm) vm = disk < 0 ? NULL : vm_new(error);
    if (!vm || !restore_boot(vm, disk, job->start->resources, job->old.record.vm.template, error))
        return NULL;
    job->has_own_disk = job->outcome->booted = true;
    g_strlcpy(job->record.latest, job->old.record.latest, NAME_SIZE);
    return g_steal_pointer(&vm);
}

/* From its last checkpoint if the disk has not changed since; else that is kept, and it boots. */
static Vm *recover(Start *job, GError **error)
{
    /* It runs if the control plane has acted on a report that was overtaken. */
    if ((sandbox_runs(&job->old) && !freeze_old(job, REASON_PAUSE, &(SnapshotInfo){0}, error)) ||
        !sandbox_end_vm(&job->old, true, error))
        return NULL;
    char checkpoint[NAME_SIZE];
    g_strlcpy(checkpoint, job->old.record.checkpoint, NAME_SIZE);

    if (!job->start->boot && save_disk_matches(&job->old, checkpoint)) {
        g_autoptr(GError) fault = NULL;
        SnapshotInfo saved;
        Vm *vm = catalog_describe(checkpoint, &saved, &fault)
                     ? from_snapshot(job, checkpoint, false, &fault)
                     : NULL;
        if (vm) {
            job->outcome->memory_ms = job->old.record.crashed ? saved.created_us / 1000 : 0;
            return vm;
        }
        /* A shortage passes, and is no reason to give up its processes. */
        if (error_status(fault) == STATUS_NO_SPACE || error_status(fault) == STATUS_EXHAUSTED) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return NULL;
        }
        log_warning("sandbox %s boots instead: %s", job->record.execution.sandbox, fault->message);
    }
    if (save_keep_checkpoint(&job->old))
        g_strlcpy(job->outcome->kept, checkpoint, NAME_SIZE);
    return from_own_disk(job, error);
}

static void sync_folder(void *dir)
{
    g_autoptr(GError) error = NULL;
    if (!storage_sync(dir, &error) && error_status(error) != STATUS_NOT_FOUND)
        log_warning("%s", error->message);
}

/* The record is written last: until then the jail has no owner, and a restart destroys it. */
static bool install(Start *job, Vm *vm, GError **error)
{
    const char *id = job->record.execution.sandbox;
    g_autofree char *dir = registry_path(id, NULL);
    g_autofree char *disk = registry_path(id, SANDBOX_DISK);
    g_autofree char *new_disk = vm_path(vm, VM_DISK);
    job->record.vm = vm->record;
    if (!sandbox_end_vm(&job->old, false, error) || !storage_make_dir(dir, error) ||
        !(job->has_own_disk || storage_rename(new_disk, disk, error)))
        return false;
    if (job->record.execution.generation == 1)
        return registry_persist(&job->record, error);

    /* With the disk replaced there is no way back. A stale record only costs a boot from that. */
    g_autoptr(GError) fault = NULL;
    if (!registry_persist(&job->record, &fault))
        log_warning("sandbox %s: %s", id, fault->message);
    workers_run(node.workers, sync_folder, g_free, g_steal_pointer(&dir));
    return true;
}

/* Only a new sandbox fails with its start command: any other has a disk that its user wants. */
static bool restart_services(const Start *job, Vm *vm, GError **error)
{
    g_autoptr(GError) fault = NULL;
    if (*job->start->template)
        return guest_run_start_command(vm, job->start, NEW_READY_TIMEOUT_MS, error);
    if (!guest_run_start_command(vm, job->start, READY_TIMEOUT_MS, &fault))
        log_warning("sandbox %s: %s", job->record.execution.sandbox, fault->message);
    return true;
}

static Vm *launch(Start *job, GError **error)
{
    const NodeStart *start = job->start;
    if (*start->template)
        return origin_launch(job->record.tenant, start, &job->outcome->booted, error);
    return *start->snapshot ? from_snapshot(job, start->snapshot, start->boot, error)
                            : recover(job, error);
}

static bool bring_up(Start *job, GError **error)
{
    const NodeStart *start = job->start;
    g_autoptr(Vm) vm = launch(job, error);
    for (unsigned attempts = 1; !vm && restore_should_retry(error, attempts); attempts++)
        vm = launch(job, error);
    if (!vm || !guest_activate(vm, &job->record.execution, start, error) ||
        !mounts_start(vm, &job->record.execution, start, error) ||
        (job->outcome->booted &&
         (!gateway_assign(vm, &job->record.execution, &start->egress, error) ||
          !restart_services(job, vm, error))) ||
        !install(job, vm, error))
        return false;
    sandbox_watch(&(Sandbox){job->record, g_steal_pointer(&vm)}, &start->egress);
    return true;
}

static bool reserve(const Sandbox *old, Resources resources, GError **error)
{
    /* One that takes the place of another needs no more room than that had. */
    if (old->vm) {
        capacity_charge(resources);
        return true;
    }
    while (!capacity_reserve(resources, NULL))
        if (!sandbox_evict_one())
            return capacity_reserve(resources, error);
    return true;
}

/* A rollback that fails lets the execution go on that it had frozen. */
static void undo(const Execution *execution, bool was_running)
{
    Sandbox sandbox;
    g_autoptr(GError) error = NULL;
    if (!registry_get(execution->sandbox, &sandbox) || sandbox_runs(&sandbox))
        return;
    /* An attempt before this one may have paused it, unknown to the control plane. */
    if (!was_running || !sandbox.vm) {
        report_sandbox(execution->sandbox, WISH_NONE);
        return;
    }
    sandbox.record.paused = false;
    if (guest_thaw(sandbox.vm, &sandbox.record.execution, &error))
        registry_update(&sandbox, NULL);
    else
        sandbox_crash(&sandbox, error->message);
}

bool start_execution(const Execution *execution, const char *tenant, const NodeStart *start,
                     NodeOutcome *outcome, GError **error)
{
    g_autoptr(GRWLockReaderLocker) admitted = drain_admit_start(error);
    if (!admitted)
        return false;
    LOCK_NAME(execution->sandbox);
    Start job = {.record = {*execution, .schedule = start->schedule}, start, outcome};
    g_strlcpy(job.record.tenant, tenant, NAME_SIZE);
    if (!sandbox_get(execution, &job.old, error))
        return false;
    bool was_running = sandbox_runs(&job.old);
    if (was_running && execution_equal(&job.old.record.execution, execution))
        return true;

    bool reserved = reserve(&job.old, start->resources, error);
    bool started = reserved && bring_up(&job, error);
    if (reserved && !started)
        capacity_release(start->resources);
    if (!started)
        undo(execution, was_running);
    report_info();
    return started;
}

bool start_resume(const Execution *execution, const NodeStart *start, GError **error)
{
    g_autoptr(GRWLockReaderLocker) admitted = drain_admit_start(error);
    if (!admitted)
        return false;
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    registry_get(execution->sandbox, &sandbox);
    if (!sandbox.vm || !execution_equal(&sandbox.record.execution, execution))
        return fail(error, STATUS_NOT_FOUND, "the sandbox is not in memory");
    if (!sandbox.record.paused)
        return true;

    g_autoptr(GError) fault = NULL;
    Sandbox resumed = sandbox;
    resumed.record.paused = false;
    resumed.record.schedule = start->schedule;
    if (gateway_assign(sandbox.vm, execution, &start->egress, &fault) &&
        vmm_thaw(sandbox.vm->vmm, &fault) && guest_connect(sandbox.vm, execution, &fault) &&
        guest_activate(sandbox.vm, execution, start, &fault) &&
        registry_persist(&resumed.record, &fault)) {
        registry_put(&resumed);
        if (start->mounts.size > 0)
            mounts_serve(sandbox.vm, execution);
        return true;
    }
    sandbox_end_vm(&sandbox, true, NULL);
    return fail(error, STATUS_NOT_FOUND, "the sandbox's VM is of no more use: %s", fault->message);
}
