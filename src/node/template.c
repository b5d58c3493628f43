#include "node/template.h"

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "node/adopt.h"
#include "node/capture.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/report.h"
#include "node/restore.h"

/*
 * What this reads is in the saved memory, which all sandboxes share; else each would read it from
 * its own disk into memory of its own.
 */
#define WARM_UP                                                                                   \
    "(cd /usr/bin && cat cat chmod cp date env grep head mv sed sleep tail touch) >/dev/null && " \
    "python3 -c 'import json, os, re, subprocess' && node -e 0 && git --version && "              \
    "curl --version && sudo true && ls -l / && cat /etc/os-release && "                           \
    "echo >w && mkdir /tmp/w && rm w && rm -r /tmp/w"

static Snapshot *base;

static Resources base_resources(void)
{
    return (Resources){node.config->cpus, node.config->memory_mib, node.config->disk_mib};
}

/* The start of its ID changes with all that goes into it, and the rest with each build. */
static char *base_prefix(void)
{
    Machine machine = machine_for(base_resources());
    g_autofree char *inputs =
        g_strdup_printf("%s %s %u %s %u %u %s", machine.runtime, node.image, machine.devices,
                        machine.cpu, machine.resources.cpus, machine.resources.memory_mib, WARM_UP);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, inputs, -1);
    return g_strdup_printf(BASE_TEMPLATE "-%.16s-", digest);
}

static bool build(const char *id, const char *dir, GError **error)
{
    g_autoptr(Vm) vm = vm_new(error);
    if (!vm)
        return false;

    report_progress("copying the base image");
    g_autofree char *disk_path = vm_path(vm, VM_DISK);
    auto_fd int disk = storage_import(NODE_FD_BASE_IMAGE, disk_path, 0600, error);
    if (disk < 0 || !storage_sync(disk_path, error))
        return false;

    report_progress("booting the base template");
    if (!restore_boot(vm, disk, base_resources(), id, error))
        return false;

    report_progress("warming and saving the base template");
    Capture capture = {vm, disk, -1, dir, {.machine = vm->record.machine}};
    g_strlcpy(capture.record.info.id, id, NAME_SIZE);
    g_strlcpy(capture.record.template, id, NAME_SIZE);
    return guest_rehearse(vm, WARM_UP, error) && guest_sync(vm, error) &&
           capture_all(&capture, true, error);
}

static Snapshot *open_fitting(const char *dir, GError **error)
{
    g_autoptr(Snapshot) snapshot = snapshot_open(dir, SNAPSHOT_FLAT, error);
    return snapshot && machine_fits(&snapshot->record.machine, error) ? g_steal_pointer(&snapshot)
                                                                      : NULL;
}

/* What suspended sandboxes need of the others is in object storage. */
static Snapshot *choose_and_prune(GStrv present, const char *prefix)
{
    Snapshot *chosen = NULL;
    for (char **id = present; *id; id++) {
        if (template_kind(*id) != TEMPLATE_BASE)
            continue;
        g_autofree char *dir = template_path(*id);
        g_autoptr(GError) unfit = NULL;
        if (!chosen && g_str_has_prefix(*id, prefix) && (chosen = open_fitting(dir, &unfit)))
            continue;
        if (unfit)
            log_warning("cannot use template %s: %s", *id, unfit->message);
        if (!adopt_uses_template(*id))
            snapshot_remove(dir);
    }
    return chosen;
}

bool template_prepare(GError **error)
{
    g_autofree char *prefix = base_prefix();
    g_auto(GStrv) present = storage_list(TEMPLATES_DIR, error);
    if (!present)
        return false;

    Snapshot *snapshot = choose_and_prune(present, prefix);
    if (!snapshot) {
        char build_name[11];
        random_name(build_name, sizeof build_name - 1);
        g_autofree char *id = g_strconcat(prefix, build_name, NULL);
        g_autofree char *dir = template_path(id);
        bool built = build(id, dir, error);
        for (unsigned attempts = 1; !built && restore_should_retry(error, attempts); attempts++)
            built = build(id, dir, error);
        if (!built || !(snapshot = open_fitting(dir, error)))
            return fail_context(error, "cannot prepare the base template");
    }
    g_atomic_pointer_set(&base, snapshot);
    return true;
}

const Snapshot *template_base(void)
{
    return g_atomic_pointer_get(&base);
}

char *template_path(const char *id)
{
    return g_build_filename(TEMPLATES_DIR, id, NULL);
}

void template_find_ancestor(const char *id, char ancestor[NAME_SIZE])
{
    g_autofree char *dir = template_path(id);
    SnapshotRecord record;
    if (template_kind(id) == TEMPLATE_BASE)
        g_strlcpy(ancestor, id, NAME_SIZE);
    else
        g_strlcpy(ancestor, snapshot_load(dir, &record, NULL) ? record.info.parent : "", NAME_SIZE);
}
