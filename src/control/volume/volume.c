#include "control/volume/volume.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/random.h"
#include "control/control.h"
#include "control/volume/inode.h"

#define ID_PREFIX "vol-"
#define ID_LENGTH 20
#define MAX_VOLUMES_OF_TENANT 10000

/* One that is deleted has no name. */
#define SELECT "SELECT id, tenant, name, revision, bytes, files FROM volumes WHERE name <> '' AND "

GQuark volume_error_domain(void)
{
    return g_quark_from_static_string("space-volume");
}

static bool read_volume(const DbValue *row, void *data)
{
    Volume *volume = data;
    *volume = (Volume){.revision = (uint64_t)row[3].number,
                       .bytes = (uint64_t)row[4].number,
                       .files = (uint64_t)row[5].number};
    g_strlcpy(volume->id, (const char *)row[0].bytes.data, sizeof volume->id);
    g_strlcpy(volume->tenant, (const char *)row[1].bytes.data, sizeof volume->tenant);
    g_strlcpy(volume->name, (const char *)row[2].bytes.data, sizeof volume->name);
    return true;
}

static bool is_valid_name(const char *name)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-");
    return length > 0 && length < VOLUME_NAME_SIZE && !name[length];
}

static bool select_one(DbStatement statement, const char *name, Volume *volume, GError **error)
{
    *volume = (Volume){0};
    return (!is_valid_name(name) || db_read(statement, read_volume, volume, error)) &&
           (*volume->id || fail(error, STATUS_NOT_FOUND, "volume '%.200s' not found", name));
}

bool volume_get(const char *tenant, const char *id, Volume *volume, GError **error)
{
    return select_one(DB_STATEMENT(SELECT "id = ?1 AND ?2 IN ('', tenant)", DB_TEXT_OF(id),
                                   DB_TEXT_OF(tenant ? tenant : "")),
                      id, volume, error);
}

bool volume_find(const char *tenant, const char *name, Volume *volume, GError **error)
{
    return select_one(
        DB_STATEMENT(SELECT "tenant = ?1 AND name = ?2", DB_TEXT_OF(tenant), DB_TEXT_OF(name)),
        name, volume, error);
}

static bool add_volume(const DbValue *row, void *volumes)
{
    Volume volume;
    read_volume(row, &volume);
    g_array_append_val(volumes, volume);
    return true;
}

GArray *volume_list(const char *tenant, GError **error)
{
    g_autoptr(GArray) volumes = g_array_new(FALSE, FALSE, sizeof(Volume));
    if (!db_read(DB_STATEMENT(SELECT "tenant = ?1 ORDER BY name", DB_TEXT_OF(tenant)), add_volume,
                 volumes, error))
        return NULL;
    return g_steal_pointer(&volumes);
}

static bool insert(const Volume *volume, GError **error)
{
    g_auto(Change) change = {*volume, .now_ns = g_get_real_time() * 1000};
    transaction_add(&change.transaction,
                    DB_STATEMENT("INSERT INTO volumes SELECT ?1, ?2, ?3, 1, 0, 0 WHERE"
                                 " (SELECT COUNT(*) FROM volumes WHERE tenant = ?2 AND name <> '')"
                                 " < ?4 ON CONFLICT DO NOTHING",
                                 DB_TEXT_OF(volume->id), DB_TEXT_OF(volume->tenant),
                                 DB_TEXT_OF(volume->name), DB_NUMBER_OF(MAX_VOLUMES_OF_TENANT)));
    Inode root = {{.mode = S_IFDIR | ACCESSPERMS, VOLUME_DEFAULT_OWNER, VOLUME_DEFAULT_OWNER, 1}};
    inode_insert(&change, &root, NO_BYTES);
    return transaction_commit(&change.transaction, true, error) && db_sync(error);
}

bool volume_create(const char *tenant, const char *name, Volume *volume, GError **error)
{
    if (!is_valid_name(name))
        return fail(error, STATUS_INVALID,
                    "a volume's name has 1 to %d letters, digits, hyphens and underscores",
                    VOLUME_NAME_SIZE - 1);
    *volume = (Volume){ID_PREFIX, .revision = VOLUME_ROOT};
    random_name(volume->id + strlen(ID_PREFIX), ID_LENGTH);
    g_strlcpy(volume->tenant, tenant, sizeof volume->tenant);
    g_strlcpy(volume->name, name, sizeof volume->name);

    g_autoptr(GError) fault = NULL;
    if (insert(volume, &fault))
        return true;
    if (error_status(fault) != STATUS_CONFLICT)
        g_propagate_error(error, g_steal_pointer(&fault));
    else if (volume_find(tenant, name, volume, NULL))
        fail(error, STATUS_EXISTS, "there is already a volume named '%s'", name);
    else
        fail(error, STATUS_CONFLICT, "a tenant may have %d volumes", MAX_VOLUMES_OF_TENANT);
    return false;
}

bool volume_delete(const Volume *volume, GError **error)
{
    DbStatement statements[] = {
        DB_STATEMENT("UPDATE volumes SET name = '', revision = revision + 1 WHERE id = ?1",
                     DB_TEXT_OF(volume->id)),
        BLOB_EXPIRE(VOLUME_BLOB(volume), BLOB_WHOLE, 0),
    };
    return db_write(statements, G_N_ELEMENTS(statements), false, error) && db_sync(error);
}

VolumeUsage volume_usage(const Volume *volume)
{
    return (VolumeUsage){volume->bytes, (uint64_t)control.config->volume_mib * MIB, volume->files,
                         control.config->volume_files};
}
