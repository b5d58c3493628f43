/* No transaction here grows with a volume, folder or file, so none holds up other work for long. */
#include "control/volume/collector.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/loop.h"
#include "control/sweeper.h"
#include "control/table.h"
#include "control/volume/content.h"

#define HOLD_CHECK_MS 60000
#define BATCH "500"

#define PURGE(table, key)                                                                  \
    "DELETE FROM " table " WHERE volume = ?1 AND (" key ") IN (SELECT " key " FROM " table \
    " WHERE volume = ?1 LIMIT " BATCH ")"

static bool purge(const char *volume, GError **error)
{
    static const char *const statements[] = {
        PURGE("volume_blocks", "inode, block"), PURGE("volume_names", "folder, name"),
        PURGE("volume_holds", "inode, sandbox"), PURGE("volume_inodes", "inode"),
        "DELETE FROM volumes WHERE id = ?1"};
    for (size_t i = 0; i < G_N_ELEMENTS(statements); i++) {
        g_autoptr(GError) fault = NULL;
        while (db_write(&DB_STATEMENT(statements[i], DB_TEXT_OF(volume)), 1, true, &fault))
            g_thread_yield();
        if (error_status(fault) != STATUS_CONFLICT) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
    return true;
}

static bool purge_deleted(GError **error)
{
    char volume[NAME_SIZE];
    do {
        if (!table_select_name((DbStatement){"SELECT id FROM volumes WHERE name = '' LIMIT 1"},
                               volume, error))
            return false;
    } while (*volume && purge(volume, error));
    return !*volume;
}

/* Takes the name from one of the folder's entries, which is then collected in its turn. */
static void drop_entry(Change *change, uint64_t folder, const VolumeEntry *entry)
{
    int64_t due_ms = 0;
    if (entry->stat.links > 1)
        change->volume.files--;
    else
        due_ms = S_ISREG(entry->stat.mode) ? change_time_ms(change) + INODE_REMOVAL_GRACE_MS : 1;
    CHANGE_ADD(change, "DELETE FROM volume_names WHERE volume = ?1 AND folder = ?2 AND place = ?3",
               DB_NUMBER_OF(folder), DB_NUMBER_OF(entry->position));
    CHANGE_ADD(change,
               "UPDATE volume_inodes SET links = links - 1, due_ms = ?3"
               " WHERE volume = ?1 AND inode = ?2",
               DB_NUMBER_OF(entry->stat.inode), DB_NUMBER_OF(due_ms));
}

static bool is_held(const Change *change, uint64_t *held, GError **error)
{
    return select_number(DB_STATEMENT("SELECT 1 FROM volume_holds JOIN sandboxes ON id = sandbox"
                                      " WHERE volume = ?1 AND inode = ?2 AND desired <> 'deleted'",
                                      DB_TEXT_OF(change->volume.id),
                                      DB_NUMBER_OF(change->request->inode)),
                         held, error);
}

static bool collect_inode(Change *change, void *time_ms, GError **error)
{
    int64_t now = *(int64_t *)time_ms;
    uint64_t number = change->request->inode, held = 0;
    Inode inode;
    auto_buffer Buffer entries = {0};
    if (!inode_get_remains(&change->volume, number, &inode, error) ||
        !is_held(change, &held, error) ||
        !inode_list(&change->volume, number, 0, 1, &entries, error))
        return false;
    if (inode.due_ms == 0 || inode.due_ms > now)
        return true;

    VolumeEntry entry;
    if (held) {
        inode.due_ms = now + HOLD_CHECK_MS;
        inode_update(change, &inode);
        return true;
    }
    Bytes rest = buffer_bytes(&entries);
    if (message_list_next(&volume_entry_schema, &rest, &entry)) {
        drop_entry(change, number, &entry);
        return true;
    }
    if (!content_discard(change, &inode, error))
        return false;
    if (change->unfinished) {
        inode.stat.mode = INODE_REMAINS;
        inode_update(change, &inode);
        return true;
    }
    change->volume.files--;
    CHANGE_ADD(change, "DELETE FROM volume_holds WHERE volume = ?1 AND inode = ?2",
               DB_NUMBER_OF(number));
    CHANGE_ADD(change, "DELETE FROM volume_inodes WHERE volume = ?1 AND inode = ?2",
               DB_NUMBER_OF(number));
    return true;
}

static bool read_due(const DbValue *row, void *data)
{
    VolumeRequest *request = data;
    g_strlcpy(request->volume, (const char *)row[0].bytes.data, NAME_SIZE);
    request->inode = (uint64_t)row[1].number;
    return false;
}

bool volumes_collect(int64_t now, GError **error)
{
    int64_t end = g_get_monotonic_time() + SWEEP_TURN_US;
    while (g_get_monotonic_time() < end) {
        VolumeRequest due = {0};
        if (!purge_deleted(error) ||
            !db_read(DB_STATEMENT("SELECT volume, inode FROM volume_inodes"
                                  " WHERE due_ms > 0 AND due_ms <= ?1 ORDER BY due_ms LIMIT 1",
                                  DB_NUMBER_OF(now)),
                     read_due, &due, error))
            return false;
        if (!due.inode)
            return true;

        /* The volume may have been deleted meanwhile, or another collector have been first. */
        g_auto(Change) change = {.request = &due};
        g_autoptr(GError) fault = NULL;
        if (!change_make(&change, collect_inode, &now, &fault) && fault->domain != VOLUME_ERROR &&
            error_status(fault) != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
    return true;
}

bool volumes_sweep(GError **error)
{
    return volumes_collect(now_ms(), error);
}
