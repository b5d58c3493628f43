#include "control/blob.h"

#include "base/error.h"
#include "control/nodes.h"
#include "control/sweeper.h"
#include "control/transaction.h"

#define CALL_TIMEOUT_MS (10 * 60 * 1000)
#define SWEEP_BATCH 1024

/* Expired pieces of one blob. */
typedef struct {
    char tenant[NAME_SIZE], name[NAME_SIZE];
    int64_t pieces[SWEEP_BATCH];
    size_t count;
} Batch;

static bool ask(NodeOp op, Blob blob, uint64_t piece, Bytes data, Buffer *reply, GError **error)
{
    BlobRequest request = {.piece = piece, .data = data};
    g_strlcpy(request.tenant, blob.tenant, NAME_SIZE);
    g_strlcpy(request.blob, blob.name, NAME_SIZE);
    return nodes_call_any(&(LinkCall){op, &blob_request_schema, &request, CALL_TIMEOUT_MS}, reply,
                          error);
}

bool blob_put(Blob blob, uint64_t piece, Bytes contents, GError **error)
{
    return ask(NODE_BLOB_PUT, blob, piece, contents, NULL, error);
}

bool blob_get(Blob blob, uint64_t piece, Buffer *contents, GError **error)
{
    return ask(NODE_BLOB_GET, blob, piece, NO_BYTES, contents, error);
}

bool blob_read(Blob blob, uint64_t size, BlobSink each, void *data, GError **error)
{
    for (uint64_t at = 0; at < size; at += BLOB_PIECE_SIZE) {
        auto_buffer Buffer piece = {0};
        if (!blob_get(blob, at / BLOB_PIECE_SIZE, &piece, error))
            return false;
        if (buffer_size(&piece) != MIN(size - at, BLOB_PIECE_SIZE))
            return fail(error, STATUS_INTERNAL, "the blob %s has another size than on record",
                        blob.name);
        if (!each(buffer_bytes(&piece), data, error))
            return false;
    }
    return true;
}

bool blob_writer_finish(BlobWriter *writer, GError **error)
{
    Bytes piece = buffer_bytes(&writer->pending);
    if (piece.size > 0 &&
        !blob_put(writer->blob, (writer->size - 1) / BLOB_PIECE_SIZE, piece, error))
        return false;
    buffer_consume(&writer->pending, piece.size);
    return true;
}

bool blob_writer_add(BlobWriter *writer, Bytes bytes, GError **error)
{
    for (size_t at = 0; at < bytes.size;) {
        size_t size = MIN(bytes.size - at, BLOB_PIECE_SIZE - buffer_size(&writer->pending));
        buffer_append(&writer->pending, BYTES(bytes.data + at, size));
        writer->size += size;
        at += size;
        if (buffer_size(&writer->pending) == BLOB_PIECE_SIZE && !blob_writer_finish(writer, error))
            return false;
    }
    return true;
}

void blob_writer_clear(BlobWriter *writer)
{
    buffer_clear(&writer->pending);
}

bool blob_expire(Blob blob, int64_t time_ms, GError **error)
{
    return db_write(&BLOB_EXPIRE(blob, BLOB_WHOLE, time_ms), 1, false, error);
}

void blob_abandon(Blob blob, uint64_t piece)
{
    db_write(&DB_STATEMENT("UPDATE blob_expiries SET due_ms = 0"
                           " WHERE tenant = ?1 AND name = ?2 AND piece = ?3",
                           DB_TEXT_OF(blob.tenant), DB_TEXT_OF(blob.name), DB_NUMBER_OF(piece)),
             1, false, NULL);
}

static bool add_to_batch(const DbValue *row, void *data)
{
    Batch *batch = data;
    g_strlcpy(batch->tenant, (const char *)row[0].bytes.data, NAME_SIZE);
    g_strlcpy(batch->name, (const char *)row[1].bytes.data, NAME_SIZE);
    batch->pieces[batch->count++] = row[2].number;
    return true;
}

static bool remove_batch(const Batch *batch, GError **error)
{
    Blob blob = {batch->tenant, batch->name};
    Bytes pieces = BYTES(batch->pieces, batch->count * sizeof *batch->pieces);
    g_auto(Transaction) done = {0};
    for (size_t i = 0; i < batch->count; i++)
        transaction_add(&done, BLOB_KEEP(blob, batch->pieces[i]));
    /* A power cut must not bring back a record whose pieces are gone. */
    return db_sync(error) &&
           ask(NODE_BLOB_REMOVE, blob, 0, batch->pieces[0] == BLOB_WHOLE ? NO_BYTES : pieces, NULL,
               error) &&
           transaction_commit(&done, false, error);
}

bool blobs_sweep(GError **error)
{
    int64_t now = now_ms(), end = g_get_monotonic_time() + SWEEP_TURN_US;
    while (g_get_monotonic_time() < end) {
        Batch batch = {0};
        if (!db_read(DB_STATEMENT("SELECT tenant, name, piece FROM blob_expiries"
                                  " WHERE (tenant, name) = (SELECT tenant, name FROM blob_expiries"
                                  "   WHERE due_ms < ?1 ORDER BY due_ms LIMIT 1)"
                                  " AND due_ms < ?1 ORDER BY piece LIMIT ?2",
                                  DB_NUMBER_OF(now), DB_NUMBER_OF(SWEEP_BATCH)),
                     add_to_batch, &batch, error))
            return false;
        if (batch.count == 0)
            return true;
        if (!remove_batch(&batch, error))
            return false;
    }
    return true;
}
