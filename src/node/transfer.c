#include "node/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "node/capacity.h"
#include "node/node.h"

/* `info` borrows from `buffer`. */
static ArchiveParts parts_of(const Snapshot *snapshot, Buffer *buffer)
{
    return (ArchiveParts){record_encode(&snapshot_format, &snapshot->record, buffer),
                          snapshot->devices ? bytes_of_gbytes(snapshot->devices) : NO_BYTES,
                          snapshot->memory, snapshot->disk};
}

static Snapshot *open_template(const char *id, GError **error)
{
    g_autofree char *dir = g_build_filename(TEMPLATES_DIR, id, NULL);
    return snapshot_open(dir, SNAPSHOT_FLAT, error);
}

bool transfer_upload(const char *dir, ArchiveName name, GError **error)
{
    g_autoptr(Snapshot) snapshot = snapshot_open(dir, SNAPSHOT_FLAT, error);
    if (!snapshot)
        return false;
    auto_buffer Buffer info = {0}, template_info = {0};
    ArchiveParts parts = parts_of(snapshot, &info);

    /* Without its template it is merely larger. */
    g_autoptr(Snapshot) template = open_template(snapshot->record.template, NULL);
    if (!template)
        return archive_put(name, &parts, NULL, NULL, error);
    ArchiveParts template_parts = parts_of(template, &template_info);
    return archive_put(name, &parts, snapshot->record.template, &template_parts, error);
}

static int create_part(const char *dir, const char *name, mode_t mode, GError **error)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    return storage_create(path, mode, error);
}

static bool sync_part(const char *dir, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    return storage_sync(path, error);
}

static bool fill(const Archived *archived, const Snapshot *template, const char *dir,
                 GError **error)
{
    SnapshotRecord record;
    if (!record_decode(&snapshot_format, archived_info(archived), "its manifest", &record, error))
        return false;
    auto_fd int disk = create_part(dir, SNAPSHOT_DISK, 0400, error);
    auto_fd int memory = -1;
    if (disk < 0 ||
        (record.info.memory && (memory = create_part(dir, SNAPSHOT_MEMORY, 0444, error)) < 0))
        return false;

    auto_buffer Buffer devices = {0}, template_info = {0};
    ArchiveParts base = template ? parts_of(template, &template_info) : (ArchiveParts){0};
    if (!archived_fetch(archived, template ? &base : NULL, memory, disk, &devices, error) ||
        !sync_part(dir, SNAPSHOT_DISK, error))
        return false;
    if (record.info.memory &&
        (!sync_part(dir, SNAPSHOT_MEMORY, error) ||
         !snapshot_write_devices(dir, buffer_bytes(&devices), &record, error)))
        return false;
    return snapshot_commit(dir, &record, error);
}

static bool is_present(const char *dir)
{
    SnapshotRecord record;
    return snapshot_load(dir, &record, NULL);
}

static bool download(const Archived *archived, const Snapshot *template, const char *dir,
                     GError **error)
{
    storage_remove(dir);
    if (g_mkdir_with_parents(dir, 0700) < 0)
        return fail_errno(error, "cannot make %s", dir);
    if (capacity_check_disk(false, error) && fill(archived, template, dir, error))
        return true;
    storage_remove(dir);
    return false;
}

static Snapshot *obtain_template(const char *id, GError **error)
{
    g_autofree char *dir = g_build_filename(TEMPLATES_DIR, id, NULL);
    LOCK_NAME(dir);
    if (!is_present(dir)) {
        g_autoptr(Archived) archived = archive_open(ARCHIVE_TEMPLATE(id), error);
        if (!archived || !download(archived, NULL, dir, error))
            return NULL;
    }
    return open_template(id, error);
}

bool transfer_download(ArchiveName name, const char *dir, GError **error)
{
    LOCK_NAME(dir);
    if (is_present(dir))
        return true;
    g_autoptr(Archived) archived = archive_open(name, error);
    if (!archived)
        return false;

    g_autoptr(GError) fault = NULL;
    const char *id = archived_template(archived);
    g_autoptr(Snapshot) template = id ? obtain_template(id, &fault) : NULL;
    if (!fault && download(archived, template, dir, &fault))
        return true;
    /* A missing chunk is damage, not a missing snapshot. */
    return fail(error, error_status(fault) == STATUS_NO_SPACE ? STATUS_NO_SPACE : STATUS_INTERNAL,
                "cannot fetch snapshot %s: %s", name.snapshot, fault->message);
}
