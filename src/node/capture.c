#include "node/capture.h"

#include "base/error.h"
#include "base/log.h"
#include "node/extents.h"
#include "node/guest.h"
#include "node/memory.h"

static bool make_folder(const Capture *capture, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(capture->dir);
    return storage_make_dir(parent, error) && storage_make_dir(capture->dir, error);
}

static int clone_disk(Capture *capture, GError **error)
{
    g_autofree char *path = g_build_filename(capture->dir, SNAPSHOT_DISK, NULL);
    capture->record.info.created_us = g_get_real_time();
    return storage_clone(capture->disk, path, 0400, error);
}

static bool sync_disk(Capture *capture, int disk, GError **error)
{
    g_autofree char *path = g_build_filename(capture->dir, SNAPSHOT_DISK, NULL);
    return storage_sync(path, error) &&
           extents_differing_size(disk, capture->parent_disk, &capture->record.info.disk_bytes,
                                  error);
}

bool capture_disk(Capture *capture, GError **error)
{
    auto_fd int disk = make_folder(capture, error) ? clone_disk(capture, error) : -1;
    if (disk >= 0 && sync_disk(capture, disk, error) &&
        snapshot_commit(capture->dir, &capture->record, error))
        return true;
    snapshot_remove(capture->dir);
    return false;
}

typedef struct {
    Capture *capture;
    int disk;
    Bytes devices;
} SmallParts;

/* Returns the error. */
static void *sync_small_parts(void *data)
{
    SmallParts *parts = data;
    Capture *capture = parts->capture;
    GError *error = NULL;
    if (sync_disk(capture, parts->disk, &error))
        snapshot_write_devices(capture->dir, parts->devices, &capture->record, &error);
    return error;
}

/* Each sync waits for the disk, so the small ones go on beside the large. */
static bool sync_parts(SmallParts *parts, Memory *memory, Changes *changes, GError **error)
{
    GThread *thread = g_thread_new("sync", sync_small_parts, parts);
    bool flushed = memory_flush(memory, changes, error) && changes_finish(changes, error);
    GError *fault = g_thread_join(thread);
    if (fault)
        g_propagate_error(flushed ? error : NULL, fault);
    return flushed && !fault;
}

static void forget_checkpoint(Vm *vm)
{
    g_clear_pointer(&vm->checkpoint, g_free);
    g_clear_pointer(&vm->page_hashes, g_free);
}

/* Goes on from the VM's last checkpoint; if that is gone, from the base that the VMM maps. */
static bool inherit_memory(Capture *capture, GError **error)
{
    Vm *vm = capture->vm;
    if (!make_folder(capture, error))
        return false;
    if (vm->checkpoint && snapshot_inherit(vm->checkpoint, capture->dir, &capture->record, NULL))
        return true;

    forget_checkpoint(vm);
    capture->record.base = vm->record.base;
    capture->record.layers = 0;
    g_autofree char *mapped = vm_path(vm, BASE_FILE);
    g_autofree char *base = g_build_filename(capture->dir, BASE_FILE, NULL);
    storage_remove(capture->dir);
    return make_folder(capture, error) &&
           (vm->record.base != BASE_OWN || storage_share(mapped, base, error));
}

static bool save_all(Capture *capture, bool stay_frozen, GError **error)
{
    Vm *vm = capture->vm;
    SnapshotRecord *record = &capture->record;
    if (!inherit_memory(capture, error))
        return false;
    g_autofree char *layer = snapshot_layer_path(capture->dir, record->layers++);
    g_autoptr(Changes) changes = changes_create(layer, error);
    g_autoptr(Memory) memory = changes ? memory_open(vm, error) : NULL;
    if (!memory || !memory_precopy(memory, changes, error))
        return false;

    gint64 frozen_at = g_get_monotonic_time();
    auto_buffer Buffer devices = {0};
    if (!guest_freeze(vm, false, error) || !vmm_save(vm->vmm, &devices, error) ||
        !memory_capture(memory, changes, error))
        return false;
    auto_fd int disk = clone_disk(capture, error);
    if (disk < 0 || (!stay_frozen && !guest_thaw(vm, &record->execution, error)))
        return false;
    record->info.frozen_us = (uint64_t)(g_get_monotonic_time() - frozen_at);

    if (!sync_parts(&(SmallParts){capture, disk, buffer_bytes(&devices)}, memory, changes, error))
        return false;
    record->info.memory = true;
    record->info.memory_bytes = changes_index(changes)->len * PAGE;
    return snapshot_commit(capture->dir, record, error);
}

bool capture_all(Capture *capture, bool stay_frozen, GError **error)
{
    Vm *vm = capture->vm;
    if (save_all(capture, stay_frozen, error)) {
        g_free(vm->checkpoint);
        vm->checkpoint = g_strdup(capture->dir);
        return true;
    }

    /* The hashes may now stand for pages that were never saved. */
    forget_checkpoint(vm);
    snapshot_remove(capture->dir);
    g_autoptr(GError) fault = NULL;
    if (!guest_thaw(vm, &capture->record.execution, &fault) && vm_alive(vm))
        log_warning("cannot thaw a guest after a failed checkpoint: %s", fault->message);
    return false;
}
