#include "node/snapshot.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/error.h"
#include "node/node.h"

#define MANIFEST "manifest"
#define MAX_LAYERS 32
/* What the guests that load a snapshot together may hold in copies of its layers. */
#define MAX_COPIED_PAGES (64 * MIB / PAGE)

DEFINE_SCHEMA(snapshot_record_schema, SnapshotRecord, SNAPSHOT_INFO_FIELDS(SnapshotRecord, info.),
              MACHINE_FIELDS(SnapshotRecord, machine), EXECUTION_FIELDS(SnapshotRecord),
              FIELD(SnapshotRecord, template), FIELD(SnapshotRecord, base),
              FIELD(SnapshotRecord, layers), FIELD(SnapshotRecord, devices_hash));
const RecordFormat snapshot_format = {1, &snapshot_record_schema};

#define LOCK_PARENT(dir)                               \
    g_autofree char *parent = g_path_get_dirname(dir); \
    LOCK_NAME(parent)

static int open_part(const char *dir, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    return storage_open(path, O_RDONLY, error);
}

static bool has_part(const char *dir, const char *name)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

static void remove_part(const char *dir, const char *name)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    storage_remove(path);
}

char *snapshot_layer_path(const char *dir, uint32_t layer)
{
    return g_strdup_printf("%s/changes.%u", dir, layer);
}

bool snapshot_load(const char *dir, SnapshotRecord *record, GError **error)
{
    g_autofree char *path = g_build_filename(dir, MANIFEST, NULL);
    if (!has_part(dir, MANIFEST))
        return fail(error, STATUS_NOT_FOUND, "snapshot %s was not found", strrchr(dir, '/') + 1);
    return record_load(path, &snapshot_format, record, error);
}

bool snapshot_exists(const char *dir)
{
    return snapshot_load(dir, &(SnapshotRecord){0}, NULL);
}

bool snapshot_commit(const char *dir, const SnapshotRecord *record, GError **error)
{
    g_autofree char *path = g_build_filename(dir, MANIFEST, NULL);
    return record_commit(path, &snapshot_format, record, error);
}

void snapshot_remove(const char *dir)
{
    LOCK_PARENT(dir);
    remove_part(dir, MANIFEST);
    storage_remove(dir);
}

bool snapshot_write_devices(const char *dir, Bytes devices, SnapshotRecord *record, GError **error)
{
    g_autofree char *path = g_build_filename(dir, SNAPSHOT_DEVICES, NULL);
    auto_fd int fd = storage_open(path, O_WRONLY | O_CREAT | O_EXCL, error);
    record->devices_hash = XXH3_64bits(devices.data, devices.size);
    return fd >= 0 && fd_write_all(fd, devices, error) && storage_sync(path, error);
}

int snapshot_open_blank(const Machine *machine, GError **error)
{
    g_autofree char *path = g_strdup_printf(VOLUME_DIR "/blank-%u", machine->resources.memory_mib);
    off_t size = (off_t)machine_memory_size(machine);
    struct stat status;
    LOCK_NAME(path);
    if (stat(path, &status) < 0 || status.st_size != size || !(status.st_mode & S_IROTH)) {
        storage_remove(path);
        auto_fd int fd = storage_open(path, O_WRONLY | O_CREAT, error);
        if (fd < 0)
            return -1;
        if (ftruncate(fd, size) < 0 || fchmod(fd, 0444) < 0) {
            fail_errno(error, "cannot make %s", path);
            return -1;
        }
    }
    return storage_open(path, O_RDONLY, error);
}

static int open_base(const Snapshot *snapshot, GError **error)
{
    const SnapshotRecord *record = &snapshot->record;
    g_autofree char *template = g_build_filename(TEMPLATES_DIR, record->template, NULL);
    if (record->base == BASE_BLANK)
        return snapshot_open_blank(&record->machine, error);
    if (record->base == BASE_OF_TEMPLATE)
        return open_part(template, SNAPSHOT_MEMORY, error);
    return open_part(snapshot->dir, BASE_FILE, error);
}

static bool open_memory(Snapshot *snapshot, GError **error)
{
    SnapshotRecord *record = &snapshot->record;
    fd_clear(&snapshot->memory);
    g_ptr_array_set_size(snapshot->layers, 0);
    bool flat = has_part(snapshot->dir, SNAPSHOT_MEMORY);
    if (flat) {
        record->base = g_str_equal(record->info.id, record->template) ? BASE_OF_TEMPLATE : BASE_OWN;
        record->layers = 0;
    }
    snapshot->memory =
        flat ? open_part(snapshot->dir, SNAPSHOT_MEMORY, error) : open_base(snapshot, error);
    if (snapshot->memory < 0)
        return false;
    if ((uint64_t)lseek(snapshot->memory, 0, SEEK_END) != machine_memory_size(&record->machine))
        return fail(error, STATUS_INTERNAL, "its memory is damaged");

    for (uint32_t layer = 0; layer < record->layers; layer++) {
        g_autofree char *path = snapshot_layer_path(snapshot->dir, layer);
        Changes *changes = changes_open(path, error);
        if (!changes)
            return false;
        g_ptr_array_add(snapshot->layers, changes);
    }
    return true;
}

bool snapshot_apply_layers(const Snapshot *snapshot, const PageTarget *target, GError **error)
{
    for (unsigned layer = snapshot->layers->len; layer-- > 0;)
        if (!changes_apply(snapshot->layers->pdata[layer], target, error))
            return false;
    return true;
}

static uint64_t page_count(const Snapshot *snapshot)
{
    return machine_memory_size(&snapshot->record.machine) / PAGE;
}

static uint64_t count_changed_pages(const Snapshot *snapshot)
{
    g_autofree bool *seen = g_new0(bool, page_count(snapshot));
    uint64_t count = 0;
    for (unsigned layer = 0; layer < snapshot->layers->len; layer++) {
        const GArray *index = changes_index(snapshot->layers->pdata[layer]);
        for (unsigned i = 0; i < index->len; i++) {
            uint64_t number = g_array_index(index, PageEntry, i).number % page_count(snapshot);
            count += !seen[number];
            seen[number] = true;
        }
    }
    return count;
}

static bool write_flat(const Snapshot *snapshot, const char *draft, GError **error)
{
    /* Each VMM opens the memory again, as a user of its own; the volume's mode keeps others out. */
    auto_fd int fd = storage_clone(snapshot->memory, draft, 0444, error);
    g_autofree uint64_t *hashes = g_new0(uint64_t, page_count(snapshot));
    return fd >= 0 &&
           snapshot_apply_layers(snapshot, &(PageTarget){fd, 0, page_count(snapshot), hashes},
                                 error) &&
           storage_sync(draft, error);
}

static bool flatten(Snapshot *snapshot, GError **error)
{
    g_autofree char *flat = g_build_filename(snapshot->dir, SNAPSHOT_MEMORY, NULL);
    g_autofree char *draft = g_strconcat(flat, ".new", NULL);
    storage_remove(draft);
    if (!write_flat(snapshot, draft, error) || !storage_rename(draft, flat, error) ||
        !storage_sync(snapshot->dir, error)) {
        storage_remove(draft);
        return false;
    }
    remove_part(snapshot->dir, BASE_FILE);
    for (uint32_t layer = 0; layer < snapshot->record.layers; layer++) {
        g_autofree char *path = snapshot_layer_path(snapshot->dir, layer);
        storage_remove(path);
    }
    return open_memory(snapshot, error);
}

static bool read_devices(Snapshot *snapshot, GError **error)
{
    g_autofree char *path = g_build_filename(snapshot->dir, SNAPSHOT_DEVICES, NULL);
    char *devices;
    size_t size;
    if (!g_file_get_contents(path, &devices, &size, error))
        return false;
    snapshot->devices = g_bytes_new_take(devices, size);
    return XXH3_64bits(devices, size) == snapshot->record.devices_hash ||
           fail(error, STATUS_INTERNAL, "%s is damaged", path);
}

static bool open_parts(Snapshot *snapshot, uint32_t copies, GError **error)
{
    snapshot->disk = open_part(snapshot->dir, SNAPSHOT_DISK, error);
    if (snapshot->disk < 0)
        return false;
    if ((uint64_t)lseek(snapshot->disk, 0, SEEK_END) !=
        snapshot->record.machine.resources.disk_mib * MIB)
        return fail(error, STATUS_INTERNAL, "its disk is damaged");
    if (!snapshot->record.info.memory || copies == SNAPSHOT_DISK_ONLY)
        return true;
    if (!read_devices(snapshot, error) || !open_memory(snapshot, error))
        return false;
    return snapshot->layers->len == 0 ||
           (copies != SNAPSHOT_FLAT &&
            count_changed_pages(snapshot) * copies <= MAX_COPIED_PAGES) ||
           flatten(snapshot, error);
}

Snapshot *snapshot_open(const char *dir, uint32_t copies, GError **error)
{
    LOCK_PARENT(dir);
    g_autoptr(Snapshot) snapshot = g_new(Snapshot, 1);
    *snapshot = (Snapshot){.dir = g_strdup(dir),
                           .disk = -1,
                           .memory = -1,
                           .layers = g_ptr_array_new_with_free_func((GDestroyNotify)changes_free)};
    g_autoptr(GError) fault = NULL;
    if (!snapshot_load(dir, &snapshot->record, error))
        return NULL;
    if (open_parts(snapshot, copies, &fault))
        return g_steal_pointer(&snapshot);

    /* A missing part is damage, not a missing snapshot. */
    fail(error, error_status(fault) == STATUS_NO_SPACE ? STATUS_NO_SPACE : STATUS_INTERNAL,
         "cannot open snapshot %s: %s", snapshot->record.info.id, fault->message);
    return NULL;
}

void snapshot_free(Snapshot *snapshot)
{
    g_free(snapshot->dir);
    fd_clear(&snapshot->disk);
    g_clear_pointer(&snapshot->devices, g_bytes_unref);
    fd_clear(&snapshot->memory);
    g_ptr_array_unref(snapshot->layers);
    g_free(snapshot);
}

static bool share_memory(const char *from, const char *dir, SnapshotRecord *record, GError **error)
{
    LOCK_PARENT(from);
    SnapshotRecord source;
    if (!snapshot_load(from, &source, error))
        return false;
    bool flat = has_part(from, SNAPSHOT_MEMORY);
    record->base = flat ? BASE_OWN : source.base;
    record->layers = flat ? 0 : source.layers;

    g_autofree char *source_base = g_build_filename(from, flat ? SNAPSHOT_MEMORY : BASE_FILE, NULL);
    g_autofree char *base = g_build_filename(dir, BASE_FILE, NULL);
    if (record->base == BASE_OWN && !storage_share(source_base, base, error))
        return false;
    for (uint32_t layer = 0; layer < record->layers; layer++) {
        g_autofree char *source_layer = snapshot_layer_path(from, layer);
        g_autofree char *path = snapshot_layer_path(dir, layer);
        if (!storage_share(source_layer, path, error))
            return false;
    }
    return true;
}

bool snapshot_inherit(const char *from, const char *dir, SnapshotRecord *record, GError **error)
{
    SnapshotRecord source;
    if (!snapshot_load(from, &source, error))
        return false;
    if (source.layers >= MAX_LAYERS) {
        g_autoptr(Snapshot) flat = snapshot_open(from, SNAPSHOT_FLAT, error);
        if (!flat)
            return false;
    }
    return share_memory(from, dir, record, error);
}
