#include "control/volume/inode.h"

#include <errno.h>

#define COLUMNS                                                                                  \
    "inode, mode, uid, gid, links, size, accessed_ns, modified_ns, changed_ns, parent, version," \
    " due_ms"
#define COLUMN_COUNT 12
#define VALUES_OF(node)                                                                 \
    DB_NUMBER_OF((node)->stat.inode), DB_NUMBER_OF((node)->stat.mode),                  \
        DB_NUMBER_OF((node)->stat.uid), DB_NUMBER_OF((node)->stat.gid),                 \
        DB_NUMBER_OF((node)->stat.links), DB_NUMBER_OF((node)->stat.size),              \
        DB_NUMBER_OF((node)->stat.accessed_ns), DB_NUMBER_OF((node)->stat.modified_ns), \
        DB_NUMBER_OF((node)->stat.changed_ns), DB_NUMBER_OF((node)->parent),            \
        DB_NUMBER_OF((node)->version), DB_NUMBER_OF((node)->due_ms)
#define IN_FOLDER                                                                                 \
    " FROM volume_names JOIN volume_inodes USING (volume, inode) WHERE volume = ?1 AND folder = " \
    "?2"

static bool read_inode(const DbValue *row, void *inode)
{
    *(Inode *)inode = (Inode){
        {(uint64_t)row[0].number, (uint32_t)row[1].number, (uint32_t)row[2].number,
         (uint32_t)row[3].number, (uint32_t)row[4].number, (uint64_t)row[5].number, row[6].number,
         row[7].number, row[8].number},
        .parent = (uint64_t)row[9].number,
        .version = (uint64_t)row[10].number,
        .due_ms = row[11].number,
    };
    return false;
}

bool inode_get_remains(const Volume *volume, uint64_t number, Inode *inode, GError **error)
{
    *inode = (Inode){0};
    return db_read(DB_STATEMENT("SELECT " COLUMNS
                                " FROM volume_inodes WHERE volume = ?1 AND inode = ?2",
                                DB_TEXT_OF(volume->id), DB_NUMBER_OF(number)),
                   read_inode, inode, error) &&
           (inode->stat.inode || volume_refuse(error, ESTALE));
}

bool inode_get(const Volume *volume, uint64_t number, Inode *inode, GError **error)
{
    return inode_get_remains(volume, number, inode, error) &&
           (inode->stat.mode != INODE_REMAINS || volume_refuse(error, ESTALE));
}

bool inode_lookup(const Volume *volume, uint64_t folder, const char *name, Inode *inode,
                  GError **error)
{
    *inode = (Inode){0};
    return db_read(DB_STATEMENT("SELECT " COLUMNS IN_FOLDER " AND name = ?3",
                                DB_TEXT_OF(volume->id), DB_NUMBER_OF(folder),
                                DB_BLOB_OF(bytes_of_text(name))),
                   read_inode, inode, error);
}

static bool add_entry(const DbValue *row, void *entries)
{
    Inode inode;
    read_inode(row, &inode);
    const DbValue *position = &row[COLUMN_COUNT], *name = position + 1;
    g_autofree char *text = g_strndup((const char *)name->bytes.data, name->bytes.size);
    message_list_add(&volume_entry_schema,
                     &(VolumeEntry){(uint64_t)position->number, text, inode.stat}, entries);
    return true;
}

bool inode_list(const Volume *volume, uint64_t folder, uint64_t after, uint64_t count,
                Buffer *entries, GError **error)
{
    return db_read(DB_STATEMENT("SELECT " COLUMNS ", place, name" IN_FOLDER
                                " AND place < ?3 ORDER BY place DESC LIMIT ?4",
                                DB_TEXT_OF(volume->id), DB_NUMBER_OF(folder),
                                DB_NUMBER_OF(after ? after : INT64_MAX),
                                DB_NUMBER_OF(MIN(count, VOLUME_MAX_LISTED))),
                   add_entry, entries, error);
}

static bool append_bytes(const DbValue *row, void *buffer)
{
    buffer_append(buffer, row[0].bytes);
    return false;
}

bool inode_target(const Volume *volume, uint64_t number, Buffer *target, GError **error)
{
    return db_read(DB_STATEMENT("SELECT target FROM volume_inodes WHERE volume = ?1 AND inode = ?2",
                                DB_TEXT_OF(volume->id), DB_NUMBER_OF(number)),
                   append_bytes, target, error);
}

void inode_insert(Change *change, Inode *inode, Bytes target)
{
    VolumeStat *stat = &inode->stat;
    stat->inode = change->volume.revision;
    stat->accessed_ns = stat->modified_ns = stat->changed_ns = change->now_ns;
    CHANGE_ADD(change,
               "INSERT INTO volume_inodes (volume, " COLUMNS ", target)"
               " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)",
               VALUES_OF(inode), DB_BLOB_OF(target));
}

void inode_update(Change *change, Inode *inode)
{
    inode->stat.changed_ns = change->now_ns;
    CHANGE_ADD(change,
               "UPDATE volume_inodes SET mode = ?3, uid = ?4, gid = ?5, links = ?6, size = ?7,"
               " accessed_ns = ?8, modified_ns = ?9, changed_ns = ?10, parent = ?11, version = ?12,"
               " due_ms = ?13 WHERE volume = ?1 AND inode = ?2",
               VALUES_OF(inode));
}

static void touch(Change *change, uint64_t folder)
{
    CHANGE_ADD(change,
               "UPDATE volume_inodes SET modified_ns = ?3, changed_ns = ?3"
               " WHERE volume = ?1 AND inode = ?2",
               DB_NUMBER_OF(folder), DB_NUMBER_OF(change->now_ns));
}

/* A name that is taken over keeps its place, so a listing under way does not miss it. */
void inode_add_name(Change *change, uint64_t folder, const char *name, uint64_t number)
{
    CHANGE_ADD(change,
               "INSERT INTO volume_names VALUES (?1, ?2, ?3, ?4, ?5)"
               " ON CONFLICT (volume, folder, name) DO UPDATE SET inode = ?4",
               DB_NUMBER_OF(folder), DB_BLOB_OF(bytes_of_text(name)), DB_NUMBER_OF(number),
               DB_NUMBER_OF(change->volume.revision));
    touch(change, folder);
}

void inode_remove_name(Change *change, uint64_t folder, const char *name)
{
    CHANGE_ADD(change, "DELETE FROM volume_names WHERE volume = ?1 AND folder = ?2 AND name = ?3",
               DB_NUMBER_OF(folder), DB_BLOB_OF(bytes_of_text(name)));
    touch(change, folder);
}

void inode_note_use(const Change *change, Inode *inode)
{
    if (inode->stat.links == 0)
        inode->due_ms = change_time_ms(change) + INODE_USE_GRACE_MS;
}
