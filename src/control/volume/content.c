#include "control/volume/content.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/random.h"
#include "base/workers.h"

#define BLOCK VOLUME_BLOCK_SIZE
#define MAX_FILE_SIZE (UINT64_C(1) << 44)
/* Or tiny pieces would let the number of rows and objects grow without bound. */
#define MIN_CHARGE (4 * KIB)
#define MAX_BLOCKS_OF_WRITE (VOLUME_MAX_TRANSFER / BLOCK + 2)
/* Longer than a write can take. A piece that has no row by then was left by a crash. */
#define UNCLAIMED_MS (6 * INT64_C(3600000))

#define OF_FILE " FROM volume_blocks WHERE volume = ?1 AND inode = ?2"

G_STATIC_ASSERT(BLOCK <= BLOB_PIECE_SIZE);

typedef struct {
    uint64_t piece; /* 0 for a hole */
    size_t size;    /* how much of the piece counts; the rest of the block is zeros */
    size_t charge; /* against the volume's limit; a piece that is cut short is still stored whole */
} Block;

typedef struct {
    Inode before;
    uint64_t offset;
    Block old[MAX_BLOCKS_OF_WRITE], new[MAX_BLOCKS_OF_WRITE];
    size_t count;
} Write;

static bool check_regular(const Inode *inode, GError **error)
{
    return S_ISREG(inode->stat.mode) ||
           volume_refuse(error, S_ISDIR(inode->stat.mode) ? EISDIR : EINVAL);
}

static bool read_block(const DbValue *row, void *block)
{
    *(Block *)block =
        (Block){(uint64_t)row[0].number, (size_t)row[1].number, (size_t)row[2].number};
    return false;
}

static bool get_block(const Volume *volume, uint64_t inode, uint64_t number, Block *block,
                      GError **error)
{
    *block = (Block){0};
    return db_read(DB_STATEMENT("SELECT piece, size, charge" OF_FILE " AND block = ?3",
                                DB_TEXT_OF(volume->id), DB_NUMBER_OF(inode), DB_NUMBER_OF(number)),
                   read_block, block, error);
}

/* Fills the empty buffer with what counts of the block, and zeros up to `minimum` bytes. */
static bool load_block(const Volume *volume, uint64_t inode, uint64_t number, size_t minimum,
                       Buffer *contents, GError **error)
{
    Block block;
    /* A piece that has gone was replaced since its row was read, unless the row still names it. */
    for (uint64_t missing = 0;; missing = block.piece) {
        g_autoptr(GError) fault = NULL;
        if (!get_block(volume, inode, number, &block, error))
            return false;
        if (!block.piece || blob_get(VOLUME_BLOB(volume), block.piece, contents, &fault))
            break;
        if (error_status(fault) != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
        if (block.piece == missing)
            return fail(error, STATUS_INTERNAL, "contents are lost: %s", fault->message);
    }
    contents->end = MIN(contents->end, block.size);
    if (contents->end < minimum) {
        size_t zeros = minimum - contents->end;
        memset(buffer_reserve(contents, zeros), 0, zeros);
        buffer_commit(contents, zeros);
    }
    return true;
}

bool content_read(const Volume *volume, const Inode *inode, uint64_t offset, uint64_t size,
                  Buffer *data, GError **error)
{
    if (!check_regular(inode, error))
        return false;
    if (size > VOLUME_MAX_TRANSFER || offset > INT64_MAX)
        return volume_refuse(error, EINVAL);
    for (uint64_t end = MIN(offset + size, inode->stat.size); offset < end;) {
        size_t start = offset % BLOCK, length = MIN(end - offset, BLOCK - start);
        auto_buffer Buffer block = {0};
        if (!load_block(volume, inode->stat.inode, offset / BLOCK, start + length, &block, error))
            return false;
        buffer_append(data, BYTES(buffer_bytes(&block).data + start, length));
        offset += length;
    }
    return true;
}

/* Stores the write's next block, with `data` in it from `start` on. */
static bool store_block(const Volume *volume, Write *write, size_t start, Bytes data,
                        GError **error)
{
    uint64_t inode = write->before.stat.inode, number = write->offset / BLOCK + write->count;
    Block *old = &write->old[write->count], *new = &write->new[write->count];
    auto_buffer Buffer merged = {0};
    if (!get_block(volume, inode, number, old, error))
        return false;
    if (start > 0 || data.size < old->size) {
        if (!load_block(volume, inode, number, start + data.size, &merged, error))
            return false;
        memcpy((uint8_t *)buffer_bytes(&merged).data + start, data.data, data.size);
        data = buffer_bytes(&merged);
    }
    *new = (Block){random_id() >> 1 | 1, data.size, MAX(data.size, MIN_CHARGE)};
    write->count++;
    return db_write(&BLOB_EXPIRE(VOLUME_BLOB(volume), new->piece, now_ms() + UNCLAIMED_MS), 1,
                    false, error) &&
           blob_put(VOLUME_BLOB(volume), new->piece, data, error);
}

static bool store_blocks(const Volume *volume, const VolumeRequest *request, Write *write,
                         GError **error)
{
    if (!inode_get(volume, request->inode, &write->before, error) ||
        !check_regular(&write->before, error))
        return false;
    Bytes data = request->data;
    write->offset = request->flags & VOLUME_APPEND ? write->before.stat.size : request->offset;
    if (write->offset > MAX_FILE_SIZE - data.size)
        return volume_refuse(error, EFBIG);
    for (size_t at = 0; at < data.size;) {
        size_t start = (write->offset + at) % BLOCK, length = MIN(data.size - at, BLOCK - start);
        if (!store_block(volume, write, start, BYTES(data.data + at, length), error))
            return false;
        at += length;
    }
    return true;
}

static void note_new_contents(Change *change, Inode *inode, uint64_t size)
{
    inode->stat.size = size;
    inode->stat.modified_ns = change->now_ns;
    inode->version = change->volume.revision;
    inode_note_use(change, inode);
}

static bool claim_blocks(Change *change, void *data, GError **error)
{
    const Write *write = data;
    Volume *volume = &change->volume;
    uint64_t bytes_before = volume->bytes;
    Inode inode;
    if (!inode_get(volume, write->before.stat.inode, &inode, error))
        return false;
    if (inode.version != write->before.version)
        return volume_refuse(error, EAGAIN);

    for (size_t i = 0; i < write->count; i++) {
        const Block *old = &write->old[i], *new = &write->new[i];
        CHANGE_ADD(change,
                   "INSERT INTO volume_blocks VALUES (?1, ?2, ?3, ?4, ?5, ?6)"
                   " ON CONFLICT (volume, inode, block)"
                   " DO UPDATE SET piece = ?4, size = ?5, charge = ?6",
                   DB_NUMBER_OF(inode.stat.inode), DB_NUMBER_OF(write->offset / BLOCK + i),
                   DB_NUMBER_OF(new->piece), DB_NUMBER_OF(new->size), DB_NUMBER_OF(new->charge));
        transaction_add(&change->transaction, BLOB_KEEP(VOLUME_BLOB(volume), new->piece));
        if (old->piece)
            transaction_add(&change->transaction, BLOB_EXPIRE(VOLUME_BLOB(volume), old->piece, 0));
        volume->bytes += new->charge - old->charge;
    }
    if (volume->bytes > MAX(bytes_before, volume_usage(volume).max_bytes))
        return volume_refuse(error, ENOSPC);
    note_new_contents(change, &inode,
                      MAX(inode.stat.size, write->offset + change->request->data.size));
    inode_update(change, &inode);
    change->subject = inode.stat.inode;
    return true;
}

static bool try_write(Change *change, GError **error)
{
    Volume volume;
    Write write = {0};
    bool done = volume_get(NULL, change->request->volume, &volume, error) &&
                store_blocks(&volume, change->request, &write, error) &&
                change_make(change, claim_blocks, &write, error);
    for (size_t i = 0; !change->made && i < write.count; i++)
        blob_abandon(VOLUME_BLOB(&volume), write.new[i].piece);
    return done;
}

bool content_write(Change *change, GError **error)
{
    const VolumeRequest *request = change->request;
    if (request->data.size == 0 || request->data.size > VOLUME_MAX_TRANSFER)
        return volume_refuse(error, EINVAL);

    /* The version is what keeps writers apart. The lock only saves them from trying in vain. */
    g_autofree char *file = g_strdup_printf("%s/%" PRIu64, request->volume, request->inode);
    LOCK_NAME(file);
    for (;;) {
        g_autoptr(GError) fault = NULL;
        if (try_write(change, &fault))
            return db_sync(error);
        if (!g_error_matches(fault, VOLUME_ERROR, EAGAIN)) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
}

/* Raises `*size` if more blocks lie beyond it than one transaction may remove. */
static bool limit_cut(Change *change, const Inode *inode, uint64_t *size, GError **error)
{
    uint64_t blocks_kept = 0;
    if (!select_number(DB_STATEMENT("SELECT block + 1" OF_FILE " AND block >= ?3"
                                    " ORDER BY block DESC LIMIT 1 OFFSET ?4",
                                    DB_TEXT_OF(change->volume.id), DB_NUMBER_OF(inode->stat.inode),
                                    DB_NUMBER_OF((*size + BLOCK - 1) / BLOCK),
                                    DB_NUMBER_OF(CONTENT_BLOCKS_OF_CUT)),
                       &blocks_kept, error))
        return false;
    change->unfinished = blocks_kept > 0;
    *size = MAX(*size, blocks_kept * BLOCK);
    return true;
}

static bool cut(Change *change, const Inode *inode, uint64_t size, GError **error)
{
    Volume *volume = &change->volume;
    DbValue file = DB_NUMBER_OF(inode->stat.inode);
    DbValue first_gone = DB_NUMBER_OF((size + BLOCK - 1) / BLOCK);
    uint64_t freed = 0;
    Block last;
    if (!select_number(DB_STATEMENT("SELECT CAST(SUM(charge) AS BIGINT)" OF_FILE " AND block >= ?3",
                                    DB_TEXT_OF(volume->id), file, first_gone),
                       &freed, error) ||
        !get_block(volume, inode->stat.inode, size / BLOCK, &last, error))
        return false;
    CHANGE_ADD(change,
               "INSERT INTO blob_expiries SELECT ?4, volume, piece, 0" OF_FILE " AND block >= ?3",
               file, first_gone, DB_TEXT_OF(volume->tenant));
    CHANGE_ADD(change, "DELETE" OF_FILE " AND block >= ?3", file, first_gone);
    if (size % BLOCK > 0 && last.size > size % BLOCK)
        CHANGE_ADD(change,
                   "UPDATE volume_blocks SET size = ?4"
                   " WHERE volume = ?1 AND inode = ?2 AND block = ?3",
                   file, DB_NUMBER_OF(size / BLOCK), DB_NUMBER_OF(size % BLOCK));
    volume->bytes -= freed;
    return true;
}

bool content_discard(Change *change, const Inode *inode, GError **error)
{
    uint64_t size = 0;
    return limit_cut(change, inode, &size, error) && cut(change, inode, size, error);
}

bool content_resize(Change *change, Inode *inode, uint64_t size, GError **error)
{
    if (!check_regular(inode, error))
        return false;
    if (size > MAX_FILE_SIZE)
        return volume_refuse(error, EFBIG);
    if (!limit_cut(change, inode, &size, error) || !cut(change, inode, size, error))
        return false;
    note_new_contents(change, inode, size);
    return true;
}
