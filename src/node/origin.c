#include "node/origin.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "node/layers.h"
#include "node/node.h"
#include "node/pool.h"
#include "node/restore.h"
#include "node/template.h"
#include "node/versions.h"

/* The guest grows its file system as it boots. */
static bool boot(Vm *vm, int disk, Resources resources, const char *template, GError **error)
{
    off_t size = lseek(disk, 0, SEEK_END);
    resources.disk_mib = MAX(resources.disk_mib, (uint32_t)((uint64_t)size / MIB));
    if (size < 0 || ftruncate(disk, (off_t)(resources.disk_mib * MIB)) < 0)
        return fail_errno(error, "cannot make a disk of %u MiB", resources.disk_mib);
    return restore_boot(vm, disk, resources, template, error);
}

/* With no snapshot, an empty file system. */
static Vm *boot_copy(const Snapshot *source, Resources resources, GError **error)
{
    g_autoptr(Vm) vm = vm_new(error);
    auto_fd int blank = vm && !source ? storage_open(BLANK_DISK_FILE, O_RDONLY, error) : -1;
    if (!vm || (!source && blank < 0))
        return NULL;
    g_autofree char *path = vm_path(vm, VM_DISK);
    auto_fd int disk = source ? storage_clone(source->disk, path, 0600, error)
                              : storage_import(blank, path, 0600, error);
    return disk >= 0 && boot(vm, disk, resources, source ? source->record.template : "", error)
               ? g_steal_pointer(&vm)
               : NULL;
}

static bool can_restore(const Snapshot *template, const NodeStart *start)
{
    const Machine *machine = &template->record.machine;
    if (start->boot || !template->devices ||
        memcmp(&machine->resources, &start->resources, sizeof(Resources)) != 0)
        return false;
    /* The node has made or checked `base` itself. */
    g_autoptr(GError) unfit = NULL;
    if (template == template_base() || machine_fits(machine, &unfit))
        return true;
    log_warning("template %s has to boot: %s", template->record.info.id, unfit->message);
    return false;
}

static Vm *launch(const Snapshot *source, const NodeStart *start, bool *booted, GError **error)
{
    *booted = !source || !can_restore(source, start);
    return *booted ? boot_copy(source, start->resources, error) : pool_take(source, error);
}

Vm *origin_launch(const char *tenant, const NodeStart *start, bool *booted, GError **error)
{
    TemplateKind kind = template_kind(start->template);
    if (kind == TEMPLATE_BLANK)
        return launch(NULL, start, booted, error);
    if (kind == TEMPLATE_BASE) {
        if (template_base())
            return launch(template_base(), start, booted, error);
        fail(error, STATUS_UNAVAILABLE, "the node has no base template yet");
        return NULL;
    }
    g_autoptr(Snapshot) source = kind == TEMPLATE_LAYER
                                     ? layers_open(start->template, error)
                                     : versions_open(tenant, start->template, error);
    return source ? launch(source, start, booted, error) : NULL;
}
