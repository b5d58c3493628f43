#include "node/versions.h"

#include "base/error.h"
#include "base/log.h"
#include "node/capacity.h"
#include "node/capture.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/pool.h"
#include "node/sandbox.h"
#include "node/template.h"
#include "node/transfer.h"

/* What this reads is in the saved memory, which all sandboxes share. It writes no file. */
#define WARM_UP                                                                          \
    "cat /etc/profile /etc/profile.d/* /etc/bash.bashrc ~/.profile ~/.bashrc "           \
    "/bin/{chmod,cp,date,grep,ls,mkdir,mv,rm,sed,sh,sleep} /usr/bin/{env,head,id,tail} " \
    "&>/dev/null"

static bool check_id(const char *id, GError **error)
{
    return (name_is_valid(id) && template_kind(id) == TEMPLATE_VERSION) ||
           fail(error, STATUS_INVALID, "\"%s\" names no version of a template", id);
}

Snapshot *versions_open(const char *tenant, const char *id, GError **error)
{
    Snapshot *version = check_id(id, error) ? transfer_obtain_template(tenant, id, error) : NULL;
    if (version)
        storage_touch(version->dir);
    else
        fail_context(error, "cannot fetch the template");
    return version;
}

/* A snapshot is a template once its memory is whole, and it names itself as its template. */
static bool turn_into_template(const char *dir, const char *id, GError **error)
{
    g_autoptr(Snapshot) flat = snapshot_open(dir, SNAPSHOT_FLAT, error);
    if (!flat)
        return false;
    SnapshotRecord *record = &flat->record;
    template_find_ancestor(record->template, record->info.parent);
    g_strlcpy(record->template, id, NAME_SIZE);
    return snapshot_commit(dir, record, error);
}

static bool save_builder(const Sandbox *builder, const char *id, const char *dir, GError **error)
{
    Vm *vm = builder->vm;
    auto_fd int disk = registry_open_disk(builder, error);
    g_autofree char *draft = vm_path(vm, "version");
    Capture capture = {vm, disk, -1, draft, {.machine = vm->record.machine}};
    g_strlcpy(capture.record.info.id, id, NAME_SIZE);
    g_strlcpy(capture.record.template, vm->record.template, NAME_SIZE);
    return disk >= 0 && guest_retire(vm, error) && guest_rehearse_gently(vm, WARM_UP, error) &&
           guest_sync(vm, error) && capture_all(&capture, true, error) &&
           turn_into_template(draft, id, error) && storage_rename(draft, dir, error);
}

static bool consume_builder(const Execution *execution, const char *id, const char *dir,
                            GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox builder;
    if (!capacity_check_disk(false, error) || !sandbox_get_running(execution, &builder, error))
        return false;
    bool saved = save_builder(&builder, id, dir, error);
    builder.record.stopped_ms = now_ms();
    sandbox_end_vm(&builder, false, NULL);
    return saved;
}

bool versions_publish(const Execution *builder, const char *tenant, const char *id, GError **error)
{
    if (!check_id(id, error))
        return false;
    g_autofree char *dir = template_path(id);
    LOCK_NAME(dir);
    /* An attempt before this one may have got as far. */
    if (!snapshot_exists(dir) && !consume_builder(builder, id, dir, error))
        return fail_context(error, "cannot save the template");
    bool stored = transfer_upload_version(tenant, id, error);
    storage_touch(dir);
    return stored;
}

static void remove_copy(const char *id, const char *dir)
{
    pool_drop(id);
    snapshot_remove(dir);
}

bool versions_remove(const char *tenant, const char *id, GError **error)
{
    if (!check_id(id, error))
        return false;
    g_autofree char *dir = template_path(id);
    LOCK_NAME(dir);
    remove_copy(id, dir);
    g_autoptr(GError) fault = NULL;
    if (archive_remove(archive_name_template(tenant, id), &fault) ||
        error_status(fault) == STATUS_NOT_FOUND)
        return true;
    g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

static bool has_sandbox(const GArray *sandboxes, const char *id)
{
    for (unsigned i = 0; i < sandboxes->len; i++)
        if (g_str_equal(g_array_index(sandboxes, Sandbox, i).record.vm.template, id))
            return true;
    return false;
}

void versions_evict(int64_t unused_us)
{
    g_auto(GStrv) ids = storage_list(TEMPLATES_DIR, NULL);
    g_autoptr(GArray) sandboxes = registry_all();
    for (char **id = ids; id && *id; id++) {
        g_autofree char *dir = template_path(*id);
        /* Whoever holds the lock is fetching or storing it. */
        g_autoptr(NameLock) lock =
            template_kind(*id) == TEMPLATE_VERSION ? name_try_lock(dir) : NULL;
        if (!lock)
            continue;
        if (has_sandbox(sandboxes, *id)) {
            storage_touch(dir);
        } else if (g_get_real_time() - storage_touched_us(dir) >= unused_us) {
            log_info("template %s is not in use, and leaves the node", *id);
            remove_copy(*id, dir);
        }
    }
}
