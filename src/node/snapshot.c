#include "node/snapshot.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "node/memory.h"
#include "node/storage.h"

typedef struct {
    Machine machine;
} Manifest;

DEFINE_SCHEMA(manifest_schema, Manifest, MACHINE_FIELDS(Manifest, machine));
static const RecordFormat manifest_format = {1, &manifest_schema};

typedef struct {
    char *manifest, *devices, *memory, *disk;
} Parts;

static Parts parts_of(const char *dir)
{
    return (Parts){g_build_filename(dir, "manifest", NULL), g_build_filename(dir, "devices", NULL),
                   g_build_filename(dir, "memory", NULL), g_build_filename(dir, "disk", NULL)};
}

static void parts_clear(Parts *parts)
{
    g_free(parts->manifest);
    g_free(parts->devices);
    g_free(parts->memory);
    g_free(parts->disk);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Parts, parts_clear)

static bool write_parts(Vm *vm, int memory_base, int disk, const Parts *parts, GError **error)
{
    auto_buffer Buffer state = {0};
    if (!vmm_freeze(vm->vmm, error) || !vmm_save(vm->vmm, &state, error))
        return false;
    auto_fd int devices = storage_open(parts->devices, O_WRONLY | O_CREAT, error);
    if (devices < 0 || !fd_write_all(devices, buffer_bytes(&state), error))
        return false;

    /* Each VMM opens the memory again, as a user of its own; the volume's mode keeps others out. */
    auto_fd int memory = storage_clone(memory_base, parts->memory, 0444, error);
    if (memory < 0 || !memory_save_changes(vm, memory, error))
        return false;

    auto_fd int disk_copy = storage_clone(disk, parts->disk, 0400, error);
    return disk_copy >= 0 &&
           record_save(parts->manifest, &manifest_format, &(Manifest){vm->record.machine}, error);
}

bool snapshot_save(Vm *vm, int memory_base, int disk, const char *dir, GError **error)
{
    /* In the jail's folder, a draft that is cut short goes with the jail. */
    g_autofree char *draft = vm_path(vm, "snapshot");
    g_autofree char *parent = g_path_get_dirname(dir);
    g_auto(Parts) parts = parts_of(draft);
    return storage_make_dir(draft, error) && write_parts(vm, memory_base, disk, &parts, error) &&
           storage_sync(parts.memory, error) && storage_sync(parts.disk, error) &&
           storage_sync(parts.devices, error) && storage_sync(parts.manifest, error) &&
           storage_sync(draft, error) && storage_rename(draft, dir, error) &&
           storage_sync(parent, error);
}

Snapshot *snapshot_open(const char *dir, GError **error)
{
    g_auto(Parts) parts = parts_of(dir);
    Manifest manifest;
    char *devices;
    size_t size;
    if (!record_load(parts.manifest, &manifest_format, &manifest, error) ||
        !machine_fits(&manifest.machine, error) ||
        !g_file_get_contents(parts.devices, &devices, &size, error))
        return NULL;

    g_autoptr(Snapshot) snapshot = g_new(Snapshot, 1);
    *snapshot = (Snapshot){manifest.machine, g_bytes_new_take(devices, size), -1, -1};
    if ((snapshot->memory = storage_open(parts.memory, O_RDONLY, error)) < 0 ||
        (snapshot->disk = storage_open(parts.disk, O_RDONLY, error)) < 0)
        return NULL;
    return g_steal_pointer(&snapshot);
}

void snapshot_free(Snapshot *snapshot)
{
    g_bytes_unref(snapshot->devices);
    fd_clear(&snapshot->memory);
    fd_clear(&snapshot->disk);
    g_free(snapshot);
}

Vm *snapshot_restore(const Snapshot *snapshot, bool background, GError **error)
{
    g_autoptr(Vm) vm = vm_new(error);
    if (!vm)
        return NULL;
    g_autofree char *path = vm_path(vm, VM_DISK);
    auto_fd int disk = storage_clone(snapshot->disk, path, 0600, error);
    VmLaunch launch = {snapshot->machine, snapshot->memory, disk, .background = background};
    Bytes devices =
        BYTES(g_bytes_get_data(snapshot->devices, NULL), g_bytes_get_size(snapshot->devices));
    if (disk < 0 || !vm_launch(vm, &launch, error) || !vmm_load(vm->vmm, devices, error) ||
        !vmm_thaw(vm->vmm, error))
        return NULL;
    return g_steal_pointer(&vm);
}
