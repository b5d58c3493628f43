#include "node/sandbox.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/log.h"
#include "node/capacity.h"
#include "node/guest.h"
#include "node/memory.h"
#include "node/node.h"
#include "node/pool.h"
#include "node/report.h"
#include "node/storage.h"
#include "node/template.h"

#define SAVE_THREADS 8

/* Held for reading by each start, so that none is under way or begins once all are being saved. */
static GRWLock starts;
static bool closed;

/* Ends the sandbox's VM and leaves its disk. */
static bool stop(Sandbox *sandbox, bool crashed, GError **error)
{
    g_autoptr(Vm) vm = g_steal_pointer(&sandbox->vm);
    SandboxRecord running = sandbox->record;
    sandbox->record.vm.jail[0] = '\0';
    sandbox->record.stopped_ms = now_ms();
    sandbox->record.crashed = crashed;
    registry_put(sandbox);
    capacity_release(running.vm.machine.resources);
    return vm_kill(vm, error) && registry_persist(&sandbox->record, error);
}

static void stop_crashed(Sandbox *sandbox, const char *reason)
{
    const char *id = sandbox->record.execution.sandbox;
    g_autoptr(GError) error = NULL;
    log_warning("sandbox %s has ended: %s", id, reason);
    if (!stop(sandbox, true, &error))
        log_warning("sandbox %s: %s", id, error->message);
    report_sandbox(id);
}

static void check_alive(void *id)
{
    LOCK_NAME(id);
    Sandbox sandbox;
    if (registry_get(id, &sandbox) && sandbox.vm && !vm_alive(sandbox.vm))
        stop_crashed(&sandbox, "a process of its jail has exited");
}

static void on_vm_ended(const char *id)
{
    workers_run(node.workers, check_alive, g_free, g_strdup(id));
}

static void register_running(const SandboxRecord *record, Vm *vm)
{
    registry_put(&(Sandbox){*record, vm});
    vm_watch(vm, record->execution.sandbox, on_vm_ended);
}

static Vm *create_vm(const char *id, const char *template_name, GError **error)
{
    const Snapshot *template = template_find(template_name);
    if (!template) {
        fail(error, STATUS_NOT_FOUND, "template '%s' is not on this node", template_name);
        return NULL;
    }
    g_autoptr(Vm) vm = pool_take(template, error);
    if (!vm)
        return NULL;
    g_autofree char *dir = registry_path(id, NULL);
    g_autofree char *pooled_disk = vm_path(vm, VM_DISK);
    g_autofree char *disk = registry_path(id, SANDBOX_DISK);
    if (!storage_make_dir(dir, error) || !storage_rename(pooled_disk, disk, error))
        return NULL;
    return g_steal_pointer(&vm);
}

static Vm *boot_vm(const char *id, Resources resources, GError **error)
{
    g_autofree char *path = registry_path(id, SANDBOX_DISK);
    Machine machine = machine_for(resources);
    auto_fd int disk = storage_open(path, O_RDWR, error);
    auto_fd int memory = disk < 0 ? -1 : memory_open_blank(&machine, error);
    g_autoptr(Vm) vm = memory < 0 ? NULL : vm_new(error);
    if (!vm || !vm_launch(vm, &(VmLaunch){machine, memory, disk, .boot = true}, error) ||
        !vmm_thaw(vm->vmm, error) || !guest_connect(vm, NO_EXECUTION, error))
        return NULL;
    return g_steal_pointer(&vm);
}

/* The record is written last: until then the jail has no owner, and a restart destroys it. */
static bool bring_up(const Execution *execution, const NodeStart *start, GError **error)
{
    g_autoptr(Vm) vm = *start->template ? create_vm(execution->sandbox, start->template, error)
                                        : boot_vm(execution->sandbox, start->resources, error);
    if (!vm)
        return false;
    SandboxRecord record = {*execution, vm->record};
    record.vm.machine.resources = start->resources;
    if (!guest_activate(vm, execution, start->environment, error) ||
        !registry_persist(&record, error))
        return false;
    register_running(&record, g_steal_pointer(&vm));
    return true;
}

static bool check_not_superseded(const Sandbox *sandbox, const Execution *execution, GError **error)
{
    return sandbox->record.execution.generation <= execution->generation ||
           fail(error, STATUS_REFRESH_ROUTE, "the sandbox has a newer execution");
}

bool sandbox_start(const Execution *execution, const NodeStart *start, GError **error)
{
    G_GNUC_UNUSED g_autoptr(GRWLockReaderLocker) starting = g_rw_lock_reader_locker_new(&starts);
    if (closed)
        return fail(error, STATUS_UNAVAILABLE, "the node is stopping");

    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    registry_get(execution->sandbox, &sandbox);
    if (!check_not_superseded(&sandbox, execution, error))
        return false;
    if (sandbox.vm && execution_equal(&sandbox.record.execution, execution))
        return true;
    if ((sandbox.vm && !stop(&sandbox, true, error)) || !capacity_reserve(start->resources, error))
        return false;

    bool started = bring_up(execution, start, error);
    if (!started)
        capacity_release(start->resources);
    report_info();
    return started;
}

bool sandbox_delete(const Execution *execution, GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    registry_get(execution->sandbox, &sandbox);
    if (!check_not_superseded(&sandbox, execution, error))
        return false;

    registry_remove(execution->sandbox);
    if (sandbox.vm) {
        vm_destroy(sandbox.vm);
        capacity_release(sandbox.record.vm.machine.resources);
    }
    g_autofree char *dir = registry_path(execution->sandbox, NULL);
    storage_remove(dir);
    report_info();
    return true;
}

bool sandbox_connect(const Execution *execution, JailMember member, GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox sandbox;
    registry_get(execution->sandbox, &sandbox);
    if (!sandbox.vm || !execution_equal(&sandbox.record.execution, execution))
        return fail(error, STATUS_REFRESH_ROUTE, "the execution has ended");

    g_autoptr(GError) fault = NULL;
    if (guest_connect(sandbox.vm, execution, &fault) &&
        (member == JAIL_BRIDGE || guest_connect_gateway(sandbox.vm, execution, &fault)))
        return true;
    if (error_status(fault) != STATUS_DENY && vm_alive(sandbox.vm))
        return fail(error, STATUS_UNAVAILABLE, "%s", fault->message);
    stop_crashed(&sandbox, fault->message);
    return fail(error, STATUS_REFRESH_ROUTE, "the execution has ended: %s", fault->message);
}

static bool save(Sandbox *sandbox, GError **error)
{
    g_autofree char *dir = registry_path(sandbox->record.execution.sandbox, NULL);
    g_autofree char *disk = registry_path(sandbox->record.execution.sandbox, SANDBOX_DISK);
    if (!guest_connect(sandbox->vm, &sandbox->record.execution, error) ||
        !guest_quiesce(sandbox->vm, error) || !vmm_freeze(sandbox->vm->vmm, error)) {
        stop(sandbox, true, NULL);
        return false;
    }
    return stop(sandbox, false, error) && storage_sync(disk, error) && storage_sync(dir, error);
}

static void save_one(void *id, void *failures)
{
    LOCK_NAME(id);
    Sandbox sandbox;
    g_autoptr(GError) error = NULL;
    if (registry_get(id, &sandbox) && sandbox.vm && !save(&sandbox, &error)) {
        log_warning("cannot save sandbox %s: %s", (char *)id, error->message);
        g_atomic_int_inc((int *)failures);
    }
}

bool sandbox_save_all(void)
{
    g_rw_lock_writer_lock(&starts);
    closed = true;
    g_rw_lock_writer_unlock(&starts);

    int failures = 0;
    g_auto(GStrv) ids = registry_ids();
    GThreadPool *savers = g_thread_pool_new(save_one, &failures, SAVE_THREADS, FALSE, NULL);
    for (char **id = ids; *id; id++)
        g_thread_pool_push(savers, *id, NULL);
    g_thread_pool_free(savers, FALSE, TRUE);
    return failures == 0;
}

/* Whatever else was lost, a disk is kept until the control plane says otherwise. */
static bool adopt(const char *id, GHashTable *owned_jails, GError **error)
{
    g_autofree char *disk = registry_path(id, SANDBOX_DISK);
    g_autoptr(GError) fault = NULL;
    Sandbox sandbox = {0};
    SandboxRecord *record = &sandbox.record;

    if (!registry_load(id, record, &fault)) {
        if (error_status(fault) == STATUS_UNSUPPORTED) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
        *record = (SandboxRecord){0};
        g_strlcpy(record->execution.sandbox, id, NAME_SIZE);
    } else if (*record->vm.jail && (sandbox.vm = vm_adopt(&record->vm, &fault))) {
        capacity_charge(record->vm.machine.resources);
        g_hash_table_add(owned_jails, g_strdup(record->vm.jail));
        register_running(record, sandbox.vm);
        return true;
    }

    if (fault) {
        log_warning("sandbox %s has ended: %s", id, fault->message);
        struct stat status;
        record->stopped_ms = stat(disk, &status) == 0 ? status.st_mtime * 1000 : now_ms();
        record->crashed = true;
        record->vm.jail[0] = '\0';
    }
    registry_put(&sandbox);
    return true;
}

bool sandbox_adopt_all(GError **error)
{
    g_auto(GStrv) ids = storage_list(SANDBOXES_DIR, error);
    g_auto(GStrv) jails = ids ? storage_list(JAILS_DIR, error) : NULL;
    if (!jails)
        return false;

    g_autoptr(GHashTable) owned = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (char **id = ids; *id; id++)
        if (name_is_valid(*id) && !adopt(*id, owned, error))
            return false;
    for (char **jail = jails; *jail; jail++)
        if (!g_hash_table_contains(owned, *jail))
            vm_destroy_jail(*jail);
    return true;
}
