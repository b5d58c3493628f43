#include "node/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/log.h"
#include "base/workers.h"
#include "node/capacity.h"
#include "node/template.h"

/* `info` borrows from `buffer`. */
static ArchiveParts parts_of(const Snapshot *snapshot, Buffer *buffer)
{
    return (ArchiveParts){record_encode(&snapshot_format, &snapshot->record, buffer),
                          snapshot->devices ? bytes_of_gbytes(snapshot->devices) : NO_BYTES,
                          snapshot->memory, snapshot->disk};
}

static bool upload(const Snapshot *snapshot, ArchiveName name, const Snapshot *template,
                   GError **error)
{
    auto_buffer Buffer info = {0}, template_info = {0};
    ArchiveParts parts = parts_of(snapshot, &info);
    /* Without its template it is merely larger. */
    if (!template)
        return archive_put(name, &parts, NULL, NULL, error);
    ArchiveParts template_parts = parts_of(template, &template_info);
    return archive_put(name, &parts, template->record.info.id, &template_parts, error);
}

bool transfer_upload(const char *dir, ArchiveName name, GError **error)
{
    SnapshotRecord record;
    if (!snapshot_load(dir, &record, error))
        return false;
    g_autoptr(Snapshot) template = transfer_obtain_template(name.tenant, record.template, NULL);
    g_autoptr(Snapshot) snapshot = snapshot_open(dir, SNAPSHOT_FLAT, error);
    return snapshot && upload(snapshot, name, template, error);
}

static Snapshot *open_template(const char *id, GError **error)
{
    g_autofree char *dir = template_path(id);
    return snapshot_open(dir, SNAPSHOT_FLAT, error);
}

/* No version is stored as a change of another, so that each can go by itself. */
bool transfer_upload_version(const char *tenant, const char *id, GError **error)
{
    g_autoptr(Snapshot) version = open_template(id, error);
    g_autoptr(Snapshot) base = version ? open_template(version->record.info.parent, NULL) : NULL;
    return version && upload(version, archive_name_template(tenant, id), base, error);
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

/* With the folder's name locked. A template has a template too if it was built from `base`. */
/* NOLINTNEXTLINE(misc-no-recursion): a snapshot, its template, and `base` */
static bool ensure_present(ArchiveName name, const char *dir, GError **error)
{
    if (snapshot_exists(dir))
        return true;
    g_autoptr(Archived) archived = archive_open(name, error);
    if (!archived)
        return false;

    g_autoptr(GError) fault = NULL;
    const char *id = archived_template(archived);
    g_autoptr(Snapshot) template = id ? transfer_obtain_template(name.tenant, id, &fault) : NULL;
    if (!fault && download(archived, template, dir, &fault))
        return true;
    /* A missing chunk is damage, not a missing snapshot. */
    return fail(error, error_status(fault) == STATUS_NO_SPACE ? STATUS_NO_SPACE : STATUS_INTERNAL,
                "cannot fetch snapshot %s: %s", name.snapshot, fault->message);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
Snapshot *transfer_obtain_template(const char *tenant, const char *id, GError **error)
{
    g_autofree char *dir = template_path(id);
    LOCK_NAME(dir);
    bool fetching = !snapshot_exists(dir);
    if (fetching && !ensure_present(archive_name_template(tenant, id), dir, error))
        return NULL;
    if (fetching)
        log_info("fetched template %s", id);
    return open_template(id, error);
}

bool transfer_download(ArchiveName name, const char *dir, GError **error)
{
    LOCK_NAME(dir);
    return ensure_present(name, dir, error);
}
