#include "node/catalog.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "node/node.h"
#include "node/registry.h"
#include "node/transfer.h"

#define SNAPSHOTS "snapshots"
#define RANDOM_LENGTH 10

char *catalog_path(const char *snapshot)
{
    char sandbox[NAME_SIZE];
    if (!snapshot_owner(snapshot, sandbox))
        g_error("%s is no snapshot's ID", snapshot);
    return g_build_filename(SANDBOXES_DIR, sandbox, SNAPSHOTS, snapshot, NULL);
}

void catalog_new_id(const char *sandbox, char snapshot[NAME_SIZE])
{
    char tail[RANDOM_LENGTH + 1];
    random_name(tail, RANDOM_LENGTH);
    g_snprintf(snapshot, NAME_SIZE, "%s-%s", sandbox, tail);
}

bool catalog_describe(const char *snapshot, SnapshotInfo *info, GError **error)
{
    g_autofree char *dir = catalog_path(snapshot);
    SnapshotRecord record;
    if (!snapshot_load(dir, &record, error))
        return false;
    *info = record.info;
    return true;
}

int catalog_open_disk(const char *snapshot)
{
    if (!*snapshot)
        return -1;
    g_autofree char *dir = catalog_path(snapshot);
    g_autofree char *path = g_build_filename(dir, SNAPSHOT_DISK, NULL);
    return storage_open(path, O_RDONLY, NULL);
}

static int newest_first(const void *a, const void *b)
{
    int64_t first = ((const SnapshotRecord *)a)->info.created_us;
    int64_t second = ((const SnapshotRecord *)b)->info.created_us;
    return (first < second) - (first > second);
}

GArray *catalog_list_local(const char *sandbox, ListMode mode, GError **error)
{
    g_autoptr(GArray) records = g_array_new(FALSE, FALSE, sizeof(SnapshotRecord));
    g_autofree char *parent = registry_path(sandbox, SNAPSHOTS);
    if (!g_file_test(parent, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&records);
    g_auto(GStrv) names = storage_list(parent, error);
    if (!names)
        return NULL;

    for (char **name = names; *name; name++) {
        g_autofree char *dir = g_build_filename(parent, *name, NULL);
        g_autoptr(GError) fault = NULL;
        SnapshotRecord record;
        if (snapshot_load(dir, &record, &fault)) {
            g_array_append_val(records, record);
        } else if (error_status(fault) == STATUS_NOT_FOUND) {
            if (mode == LIST_AND_TIDY)
                storage_remove(dir);
        } else if (mode == LIST_ALL) {
            fail(error, STATUS_INTERNAL, "cannot read snapshot %s: %s", *name, fault->message);
            return NULL;
        } else {
            log_warning("%s", fault->message);
        }
    }
    g_array_sort(records, newest_first);
    return g_steal_pointer(&records);
}

unsigned catalog_count_local(const char *sandbox)
{
    g_autofree char *parent = registry_path(sandbox, SNAPSHOTS);
    g_auto(GStrv) names = storage_list(parent, NULL);
    return names ? g_strv_length(names) : 0;
}

static GArray *list_stored(const char *tenant, const char *sandbox, GError **error)
{
    g_autoptr(GPtrArray) infos = archive_list(tenant, sandbox, error);
    if (!infos)
        return NULL;
    GArray *records = g_array_new(FALSE, FALSE, sizeof(SnapshotRecord));
    for (unsigned i = 0; i < infos->len; i++) {
        g_autoptr(GError) fault = NULL;
        SnapshotRecord record;
        if (record_decode(&snapshot_format, bytes_of_gbytes(infos->pdata[i]), "a stored snapshot",
                          &record, &fault))
            g_array_append_val(records, record);
        else
            log_warning("sandbox %s: %s", sandbox, fault->message);
    }
    return records;
}

static GHashTable *index_by_id(const GArray *records)
{
    GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < records->len; i++) {
        SnapshotRecord *record = &g_array_index(records, SnapshotRecord, i);
        g_hash_table_insert(index, record->info.id, record);
    }
    return index;
}

/* The folder's record is the later one. Reading it first misses none that is being suspended. */
GArray *catalog_list(const char *tenant, const char *sandbox, GError **error)
{
    g_autoptr(GArray) local = catalog_list_local(sandbox, LIST_READABLE, error);
    g_autoptr(GArray) stored = local ? list_stored(tenant, sandbox, error) : NULL;
    if (!stored)
        return NULL;
    GArray *all = g_array_copy(local);
    g_autoptr(GHashTable) present = index_by_id(local);
    for (unsigned i = 0; i < stored->len; i++)
        if (!g_hash_table_contains(present, g_array_index(stored, SnapshotRecord, i).info.id))
            g_array_append_val(all, g_array_index(stored, SnapshotRecord, i));
    g_array_sort(all, newest_first);
    return all;
}

bool catalog_describe_newest(const char *tenant, const char *id, SnapshotInfo *info, GError **error)
{
    g_autoptr(GArray) records = catalog_list(tenant, id, error);
    if (!records)
        return false;
    if (records->len == 0)
        return fail(error, STATUS_INTERNAL, "neither the node nor object storage has the sandbox");
    *info = g_array_index(records, SnapshotRecord, 0).info;
    return true;
}

static bool fail_missing(const char *snapshot, GError **error)
{
    return fail(error, STATUS_NOT_FOUND, "snapshot %s was not found", snapshot);
}

/* A snapshot may stay on the node for longer than the template that its memory is a change of. */
static bool fetch_template_of(const char *tenant, const char *dir)
{
    SnapshotRecord record;
    g_autoptr(Snapshot) template = snapshot_load(dir, &record, NULL)
                                       ? transfer_obtain_template(tenant, record.template, NULL)
                                       : NULL;
    return template != NULL;
}

Snapshot *catalog_open(const char *tenant, const char *snapshot, uint32_t copies, GError **error)
{
    char sandbox[NAME_SIZE];
    if (!snapshot_owner(snapshot, sandbox)) {
        fail_missing(snapshot, error);
        return NULL;
    }
    g_autofree char *dir = catalog_path(snapshot);
    g_autoptr(GError) fault = NULL;
    Snapshot *opened = snapshot_open(dir, copies, &fault);
    if (error_status(fault) == STATUS_NOT_FOUND) {
        g_clear_error(&fault);
        if (transfer_download((ArchiveName){tenant, sandbox, snapshot}, dir, &fault))
            opened = snapshot_open(dir, copies, &fault);
    } else if (!opened && fetch_template_of(tenant, dir)) {
        g_clear_error(&fault);
        opened = snapshot_open(dir, copies, &fault);
    }
    if (error_status(fault) == STATUS_NOT_FOUND)
        fail_missing(snapshot, error);
    else if (fault)
        g_propagate_error(error, g_steal_pointer(&fault));
    return opened;
}

bool catalog_keep(const char *snapshot, SnapshotReason reason, GError **error)
{
    g_autofree char *dir = catalog_path(snapshot);
    SnapshotRecord record;
    if (!snapshot_load(dir, &record, error))
        return false;
    if (record.info.reason >= REASON_USER)
        return true;
    record.info.reason = reason;
    return snapshot_commit(dir, &record, error);
}

bool catalog_upload(const char *tenant, const char *sandbox, GError **error)
{
    g_autoptr(GArray) local = catalog_list_local(sandbox, LIST_ALL, error);
    g_autoptr(GArray) stored = local ? list_stored(tenant, sandbox, error) : NULL;
    if (!stored)
        return false;
    g_autoptr(GHashTable) present = index_by_id(stored);
    for (unsigned i = local->len; i-- > 0;) {
        const SnapshotInfo *info = &g_array_index(local, SnapshotRecord, i).info;
        const SnapshotRecord *twin = g_hash_table_lookup(present, info->id);
        g_autofree char *dir = catalog_path(info->id);
        if ((!twin || twin->info.reason != info->reason) &&
            !transfer_upload(dir, (ArchiveName){tenant, sandbox, info->id}, error))
            return fail_context(error, "cannot store snapshot %s", info->id);
    }
    return true;
}

bool catalog_move_folder(const char *sandbox, const char *to, GError **error)
{
    g_autofree char *dir = registry_path(sandbox, NULL);
    g_autofree char *parent = registry_path(sandbox, SNAPSHOTS);
    LOCK_NAME(parent);
    return storage_rename(dir, to, error);
}

/* Leaves no empty folder of a sandbox that is not on this node. */
static void remove_empty_folders(const char *sandbox)
{
    g_autofree char *dir = registry_path(sandbox, NULL);
    g_autofree char *parent = registry_path(sandbox, SNAPSHOTS);
    rmdir(parent);
    rmdir(dir);
}

bool catalog_remove(const char *tenant, const char *snapshot, GError **error)
{
    char sandbox[NAME_SIZE];
    if (!snapshot_owner(snapshot, sandbox))
        return fail_missing(snapshot, error);
    g_autofree char *dir = catalog_path(snapshot);
    LOCK_NAME(dir);

    g_autoptr(GError) fault = NULL;
    bool stored = archive_remove((ArchiveName){tenant, sandbox, snapshot}, &fault);
    if (!stored && error_status(fault) != STATUS_NOT_FOUND) {
        g_propagate_error(error, g_steal_pointer(&fault));
        return false;
    }
    if (!g_file_test(dir, G_FILE_TEST_EXISTS))
        return stored || fail_missing(snapshot, error);
    snapshot_remove(dir);
    remove_empty_folders(sandbox);
    return true;
}

bool catalog_clear(const char *tenant, const char *sandbox, bool keep_user_snapshots,
                   GError **error)
{
    g_autoptr(GArray) records = catalog_list(tenant, sandbox, error);
    if (!records)
        return false;
    bool kept = false;
    for (unsigned i = 0; i < records->len; i++) {
        const SnapshotInfo *info = &g_array_index(records, SnapshotRecord, i).info;
        if (keep_user_snapshots && info->reason == REASON_USER)
            kept = true;
        else if (!catalog_remove(tenant, info->id, error))
            return false;
    }
    /* With it go those that are too damaged to be listed. */
    g_autofree char *dir = registry_path(sandbox, NULL);
    if (!kept)
        storage_remove(dir);
    return true;
}
