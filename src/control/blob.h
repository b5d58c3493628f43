/*
 * Blobs: a tenant's bytes in object storage, compressed and sealed under its key, and reached
 * through any node. A blob has a name that name_is_valid(), and numbered pieces of at most
 * BLOB_PIECE_SIZE. Contents of any size are the pieces from 0 on: write them as intake.h hands them
 * over, or with a BlobWriter.
 *
 * The database says which blobs there are. So that a crash leaves none behind, give each attempt a
 * new name, and let it expire before the first piece is put; then record it, and put off or cancel
 * the expiry. All calls block, and belong on a worker.
 */
#pragma once

#include "control/db.h"
#include "wire/blob.h"

typedef struct {
    const char *tenant, *name;
} Blob;

/* Durable when it returns. */
bool blob_put(Blob blob, uint64_t piece, Bytes contents, GError **error);
/* Appends the piece. STATUS_NOT_FOUND if there is none. */
bool blob_get(Blob blob, uint64_t piece, Buffer *contents, GError **error);

/* Lends `each` the pieces of `size` bytes of contents in order, until it fails. */
typedef bool (*BlobSink)(Bytes piece, void *data, GError **error);
bool blob_read(Blob blob, uint64_t size, BlobSink each, void *data, GError **error);

/* Start it as {blob}. */
typedef struct {
    Blob blob;
    uint64_t size;
    Buffer pending;
} BlobWriter;

bool blob_writer_add(BlobWriter *writer, Bytes bytes, GError **error);
bool blob_writer_finish(BlobWriter *writer, GError **error);
void blob_writer_clear(BlobWriter *writer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BlobWriter, blob_writer_clear)

/* Has the blob removed at that time, in place of any that was set before. */
bool blob_expire(Blob blob, int64_t time_ms, GError **error);

/* The same for one piece or BLOB_WHOLE, and its undoing, as a part of the caller's transaction. */
#define BLOB_WHOLE (-1)
#define BLOB_EXPIRE(blob, piece, time_ms)                                                     \
    DB_STATEMENT("INSERT INTO blob_expiries VALUES (?1, ?2, ?3, ?4)"                          \
                 " ON CONFLICT (tenant, name, piece) DO UPDATE SET due_ms = excluded.due_ms", \
                 DB_TEXT_OF((blob).tenant), DB_TEXT_OF((blob).name), DB_NUMBER_OF(piece),     \
                 DB_NUMBER_OF(time_ms))
#define BLOB_KEEP(blob, piece)                                                               \
    DB_STATEMENT("DELETE FROM blob_expiries WHERE tenant = ?1 AND name = ?2 AND piece = ?3", \
                 DB_TEXT_OF((blob).tenant), DB_TEXT_OF((blob).name), DB_NUMBER_OF(piece))

/* Lets a piece that was to expire do so now. One that has been kept stays. */
void blob_abandon(Blob blob, uint64_t piece);

/* Removes what has expired, for up to SWEEP_TURN_US. */
bool blobs_sweep(GError **error);
