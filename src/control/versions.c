#include "control/versions.h"

#include "base/error.h"
#include "base/random.h"
#include "control/nodes.h"
#include "control/scheduler.h"
#include "control/table.h"

#define ID_LENGTH 20

static const Column columns[] = {
    COLUMN(Version, "id", id),
    COLUMN(Version, "tenant", tenant),
    COLUMN(Version, "content_key", key),
    COLUMN(Version, "builder", builder),
    COLUMN(Version, "created_ms", created_ms),
    COLUMN(Version, "cpus", resources.cpus),
    COLUMN(Version, "memory_mib", resources.memory_mib),
    COLUMN(Version, "disk_mib", resources.disk_mib),
    COLUMN(Version, "user_name", defaults.user),
    COLUMN(Version, "directory", defaults.directory),
    COLUMN(Version, "environment", defaults.environment),
    COLUMN(Version, "start_command", defaults.start),
    COLUMN(Version, "ready_command", defaults.ready),
};

static Table versions = {"versions", columns, G_N_ELEMENTS(columns)};

__attribute__((constructor)) static void prepare_table(void)
{
    table_init(&versions);
}

void version_free(Version *version)
{
    g_clear_pointer(&version->strings, g_string_chunk_free);
    g_free(version);
}

bool versions_add(Version *version, GError **error)
{
    char name[ID_LENGTH + 1];
    random_name(name, ID_LENGTH);
    bool shared = g_str_equal(version->tenant, SHARED_TENANT);
    g_snprintf(version->id, NAME_SIZE, "%s%s", shared ? SHARED_VERSION_PREFIX : OWN_VERSION_PREFIX,
               name);
    version->created_ms = now_ms();

    DbValue values[G_N_ELEMENTS(columns)];
    table_values(&versions, version, values);
    /* Objects that the database has forgotten would never be collected. */
    return db_write(&(DbStatement){versions.insert, values, G_N_ELEMENTS(values)}, 1, false,
                    error) &&
           db_sync(error);
}

static bool read_version(const DbValue *row, void *result)
{
    Version *version = g_new0(Version, 1);
    version->strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    table_read(&versions, row, version, version->strings);
    *(Version **)result = version;
    return false;
}

Version *versions_get(const char *id, GError **error)
{
    Version *version = NULL;
    if (table_select(&versions, DB_STATEMENT("id = ?1", DB_TEXT_OF(id)), read_version, &version,
                     error) &&
        !version)
        fail(error, STATUS_NOT_FOUND, "that version of the template was not found");
    return version;
}

Version *versions_get_base(GError **error)
{
    Placement placement;
    if (!scheduler_place(NULL, &placement, error))
        return NULL;
    Version *version = g_new(Version, 1);
    *version = (Version){.tenant = SHARED_TENANT,
                         .key = version->id,
                         .resources = placement.base.resources,
                         .defaults = {.user = "", .directory = ""}};
    g_strlcpy(version->id, placement.base.version, NAME_SIZE);
    return version;
}

char *versions_qualify_key(const char *key, GError **error)
{
    g_autoptr(Version) base = versions_get_base(error);
    return base ? g_strconcat(base->id, " ", key, NULL) : NULL;
}

/*
 * A create records its sandbox and then checks that the version still has a tag. One that has none
 * never gets another, so what this finds stays unneeded.
 */
#define UNNEEDED                                                                                 \
    "NOT EXISTS (SELECT 1 FROM tags WHERE version = versions.id) "                               \
    "AND NOT EXISTS (SELECT 1 FROM sandboxes "                                                   \
    "  WHERE id = versions.builder AND state <> 'deleted') "                                     \
    "AND NOT EXISTS (SELECT 1 FROM sandboxes "                                                   \
    "  WHERE version = versions.id AND template <> '" BASE_TEMPLATE "' AND (state <> 'deleted' " \
    "    OR EXISTS (SELECT 1 FROM snapshots WHERE sandbox = sandboxes.id)))"

static bool remove_version(const Version *version, GError **error)
{
    Placement placement;
    return scheduler_place(NULL, &placement, error) &&
           nodes_call_about(&placement, version->tenant, version->id, NODE_REMOVE_VERSION, error) &&
           db_write(&DB_STATEMENT("DELETE FROM versions WHERE id = ?1", DB_TEXT_OF(version->id)), 1,
                    false, error);
}

static bool list_version(const DbValue *row, void *list)
{
    Version *version;
    read_version(row, &version);
    g_ptr_array_add(list, version);
    return true;
}

GPtrArray *versions_list_unneeded(GError **error)
{
    g_autoptr(GPtrArray) unneeded = g_ptr_array_new_with_free_func((GDestroyNotify)version_free);
    return table_select(&versions, (DbStatement){UNNEEDED}, list_version, unneeded, error)
               ? g_steal_pointer(&unneeded)
               : NULL;
}

bool versions_sweep(GError **error)
{
    g_autoptr(GPtrArray) unneeded = versions_list_unneeded(error);
    /* A power cut must not bring back a tag whose version is gone. */
    if (!unneeded || (unneeded->len > 0 && !db_sync(error)))
        return false;
    bool removed = true;
    for (unsigned i = 0; i < unneeded->len; i++)
        removed &= remove_version(unneeded->pdata[i], removed ? error : NULL);
    return removed || fail_context(error, "cannot remove a template");
}
