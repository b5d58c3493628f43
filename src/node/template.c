#include "node/template.h"

#include "base/error.h"
#include "base/log.h"
#include "node/guest.h"
#include "node/memory.h"
#include "node/node.h"
#include "node/report.h"
#include "node/storage.h"

/*
 * What this reads is in the saved memory, which all sandboxes share; else each would read it from
 * its own disk into memory of its own.
 */
#define WARM_UP                                                                           \
    "python3 -c 'import json, os, re, subprocess' && node -e 0 && git --version && curl " \
    "--version "                                                                          \
    "&& sudo true && ls -l / && cat /etc/os-release && mkdir /tmp/w && rm -r /tmp/w"

static Snapshot *base;

static Machine base_machine(void)
{
    return machine_for(
        (Resources){node.config->cpus, node.config->memory_mib, node.config->disk_mib});
}

/* Changes with all that goes into the template. */
static char *base_id(void)
{
    Machine machine = base_machine();
    g_autofree char *inputs =
        g_strdup_printf("%s %s %u %s %u %u %s", machine.runtime, node.image, machine.devices,
                        machine.cpu, machine.resources.cpus, machine.resources.memory_mib, WARM_UP);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, inputs, -1);
    return g_strdup_printf(BASE_TEMPLATE "-%.16s", digest);
}

static bool build(const char *dir, GError **error)
{
    g_autoptr(Vm) vm = vm_new(error);
    if (!vm)
        return false;

    report_progress("copying the base image");
    g_autofree char *disk_path = vm_path(vm, VM_DISK);
    Machine machine = base_machine();
    auto_fd int disk = storage_import(NODE_FD_BASE_IMAGE, disk_path, 0600, error);
    auto_fd int memory = disk < 0 ? -1 : memory_open_blank(&machine, error);
    if (memory < 0 || !storage_sync(disk_path, error))
        return false;

    report_progress("booting the base template");
    if (!vm_launch(vm, &(VmLaunch){machine, memory, disk, .boot = true}, error) ||
        !vmm_thaw(vm->vmm, error) || !guest_connect(vm, NO_EXECUTION, error))
        return false;

    report_progress("warming and saving the base template");
    return guest_rehearse(vm, WARM_UP, error) && guest_quiesce(vm, error) &&
           snapshot_save(vm, memory, disk, dir, error);
}

bool template_prepare(GError **error)
{
    g_autofree char *id = base_id();
    g_autofree char *dir = g_build_filename(TEMPLATES_DIR, id, NULL);
    g_auto(GStrv) present = storage_list(TEMPLATES_DIR, error);
    if (!present)
        return false;

    g_autoptr(GError) unfit = NULL;
    Snapshot *snapshot = snapshot_open(dir, &unfit);
    if (!snapshot && g_strv_contains((const char *const *)present, id))
        log_warning("building the base template again: %s", unfit->message);

    /* Sandboxes hold their memory open and have disks of their own, so none needs these. */
    for (char **name = present; *name; name++) {
        g_autofree char *path = g_build_filename(TEMPLATES_DIR, *name, NULL);
        if (!snapshot || !g_str_equal(*name, id))
            storage_remove(path);
    }

    if (!snapshot && (!build(dir, error) || !(snapshot = snapshot_open(dir, error))))
        return fail_context(error, "cannot prepare the base template");
    g_atomic_pointer_set(&base, snapshot);
    return true;
}

const Snapshot *template_find(const char *name)
{
    return g_str_equal(name, BASE_TEMPLATE) ? g_atomic_pointer_get(&base) : NULL;
}
