#include "node/restore.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "node/guest.h"
#include "node/memory.h"

#define MAX_ATTEMPTS 2

static bool launch_to_boot(Vm *vm, int disk, Resources resources, const char *template,
                           GError **error)
{
    Machine machine = machine_for(resources);
    vm->record.base = BASE_BLANK;
    g_strlcpy(vm->record.template, template, NAME_SIZE);
    auto_fd int memory = snapshot_open_blank(&machine, error);
    return memory >= 0 && vm_launch(vm, &(VmLaunch){machine, memory, disk, .boot = true}, error);
}

static bool run(Vm *vm, const Execution *identity, GError **error)
{
    return vmm_thaw(vm->vmm, error) && guest_connect(vm, identity, error);
}

bool restore_boot(Vm *vm, int disk, Resources resources, const char *template, GError **error)
{
    if (!launch_to_boot(vm, disk, resources, template, error))
        return false;
    if (run(vm, NO_EXECUTION, error))
        return true;
    /* Another VM may be given this disk next. */
    vm_kill(vm, NULL);
    return false;
}

/* A checkpoint may need the base after the snapshot has gone. */
static bool keep_base(Vm *vm, const Snapshot *snapshot, GError **error)
{
    if (snapshot->record.base != BASE_OWN)
        return true;
    g_autofree char *path = vm_path(vm, BASE_FILE);
    g_autofree char *opened = g_strdup_printf("/proc/self/fd/%d", snapshot->memory);
    if (linkat(AT_FDCWD, opened, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0)
        return true;
    auto_fd int copy = storage_clone(snapshot->memory, path, 0444, error);
    return copy >= 0 && storage_sync(path, error);
}

static bool launch_to_load(Vm *vm, int disk, const Snapshot *snapshot, bool background,
                           GError **error)
{
    const SnapshotRecord *record = &snapshot->record;
    if (!machine_fits(&record->machine, error))
        return fail_context(error,
                            "the memory of snapshot %s cannot run here, though its disk can boot",
                            record->info.id);
    vm->record.base = record->base;
    g_strlcpy(vm->record.template, record->template, NAME_SIZE);
    if (record->base != BASE_OF_TEMPLATE || record->layers > 0)
        vm->checkpoint = g_strdup(snapshot->dir);
    VmLaunch launch = {record->machine, snapshot->memory, disk, .background = background};
    return keep_base(vm, snapshot, error) && vm_launch(vm, &launch, error);
}

Vm *restore_launch(const Snapshot *snapshot, bool background, GError **error)
{
    g_autoptr(Vm) vm = vm_new(error);
    if (!vm)
        return NULL;
    g_autofree char *path = vm_path(vm, VM_DISK);
    auto_fd int disk = storage_clone(snapshot->disk, path, 0600, error);
    if (disk < 0)
        return NULL;
    const SnapshotRecord *record = &snapshot->record;
    bool launched = snapshot->devices ? launch_to_load(vm, disk, snapshot, background, error)
                                      : launch_to_boot(vm, disk, record->machine.resources,
                                                       record->template, error);
    return launched ? g_steal_pointer(&vm) : NULL;
}

/* Before the devices, which read their queues from it. */
static bool load_layers(Vm *vm, const Snapshot *snapshot, GError **error)
{
    if (snapshot->layers->len == 0)
        return true;
    g_autoptr(Memory) memory = vmm_await(vm->vmm, error) ? memory_open(vm, error) : NULL;
    if (!memory)
        return false;
    PageTarget target = memory_target(memory);
    return snapshot_apply_layers(snapshot, &target, error);
}

bool restore_finish(Vm *vm, const Snapshot *snapshot, GError **error)
{
    if (!snapshot->devices)
        return run(vm, NO_EXECUTION, error);
    if (!load_layers(vm, snapshot, error) ||
        !vmm_load(vm->vmm, bytes_of_gbytes(snapshot->devices), error))
        return fail_context(error, "cannot load snapshot %s", snapshot->record.info.id);
    return run(vm, &snapshot->record.execution, error);
}

bool restore_should_retry(GError **fault, unsigned attempts)
{
    if (error_status(*fault) != STATUS_TIMEOUT || attempts >= MAX_ATTEMPTS)
        return false;
    log_warning("a new VM is started again: %s", (*fault)->message);
    g_clear_error(fault);
    return true;
}
