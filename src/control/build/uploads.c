#include "control/build/uploads.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/random.h"
#include "control/blob.h"
#include "control/build/builds.h"
#include "control/control.h"
#include "control/e2b/error.h"
#include "control/intake.h"
#include "control/table.h"
#include "control/token.h"

#define HOUR_MS (G_TIME_SPAN_HOUR / 1000)
#define KEPT_MS (7 * 24 * HOUR_MS)
#define LINK_MS (6 * HOUR_MS)
/* A blob outlasts its record by this much, for the builds that are reading it. */
#define GRACE_MS (BUILD_MAX_HOURS * HOUR_MS)
#define MAX_SIZE (32 * 1024 * (uint64_t)MIB)
#define MAX_SIZE_FOR_A_TENANT (4 * MAX_SIZE)
/*
 * With those that are still arriving, or displaced and in their grace. Their rows have the blob's
 * name for a hash, and so are never found.
 */
#define MAX_STORED_FOR_A_TENANT (2 * MAX_SIZE_FOR_A_TENANT)
#define PIECES_OF_RESERVATION 64

struct Upload {
    char tenant[NAME_SIZE], hash[65], blob[NAME_SIZE];
    BlobSource contents;
};

static Blob blob_of(const Upload *upload)
{
    return upload->contents.blob;
}

static Upload *upload_new(const char *tenant, const char *hash)
{
    Upload *upload = g_new0(Upload, 1);
    g_strlcpy(upload->tenant, tenant, sizeof upload->tenant);
    g_strlcpy(upload->hash, hash, sizeof upload->hash);
    upload->contents.blob = (Blob){upload->tenant, upload->blob};
    return upload;
}

void upload_free(Upload *upload)
{
    blob_source_clear(&upload->contents);
    g_free(upload);
}

static bool read_row(const DbValue *row, void *data)
{
    Upload *upload = data;
    g_strlcpy(upload->blob, (const char *)row[0].bytes.data, sizeof upload->blob);
    upload->contents.size = (uint64_t)row[1].number;
    return false;
}

/* Leaves `blob` empty if there is none. */
static bool look_up(Upload *upload, GError **error)
{
    int64_t now = now_ms();
    if (!db_read(DB_STATEMENT("SELECT blob_name, size FROM build_uploads"
                              " WHERE tenant = ?1 AND hash = ?2 AND due_ms > ?3",
                              DB_TEXT_OF(upload->tenant), DB_TEXT_OF(upload->hash),
                              DB_NUMBER_OF(now)),
                 read_row, upload, error))
        return false;
    DbStatement renewal[] = {
        DB_STATEMENT("UPDATE build_uploads SET due_ms = ?3 WHERE tenant = ?1 AND hash = ?2",
                     DB_TEXT_OF(upload->tenant), DB_TEXT_OF(upload->hash),
                     DB_NUMBER_OF(now + KEPT_MS)),
        BLOB_EXPIRE(blob_of(upload), BLOB_WHOLE, now + KEPT_MS + GRACE_MS),
    };
    return !*upload->blob || db_write(renewal, G_N_ELEMENTS(renewal), false, error);
}

bool uploads_find(const char *tenant, const char *hash, bool *present, GError **error)
{
    g_autoptr(Upload) upload = upload_new(tenant, hash);
    bool done = look_up(upload, error);
    *present = *upload->blob != '\0';
    return done;
}

Upload *upload_open(const char *tenant, const char *hash, GError **error)
{
    g_autoptr(Upload) upload = upload_new(tenant, hash);
    bool found = look_up(upload, error) &&
                 (*upload->blob || fail(error, STATUS_NOT_FOUND, "its files were not uploaded"));
    return found ? g_steal_pointer(&upload) : NULL;
}

Source upload_source(Upload *upload)
{
    return source_of_blob(&upload->contents);
}

char *uploads_sign_target(const char *tenant, const char *hash)
{
    g_autofree char *grant = g_strdup_printf("%s/%s/%" PRId64, tenant, hash, now_ms() + LINK_MS);
    Token token = token_for(TOKEN_UPLOAD, grant);
    return g_strconcat(UPLOADS_PATH, grant, "/", token.text, NULL);
}

/* `statements` begin with the guard. */
static bool write_or_refuse(const DbStatement *statements, size_t count, GError **error)
{
    g_autoptr(GError) fault = NULL;
    if (db_write(statements, count, true, &fault))
        return true;
    if (error_status(fault) != STATUS_CONFLICT)
        return fail(error, error_status(fault), "%s", fault->message);
    return fail(error, STATUS_EXHAUSTED,
                "the upload stalled for %d hours, or yours take %" PRIu64
                " GiB with those that are "
                "under way or were replaced in that time",
                BUILD_MAX_HOURS, MAX_STORED_FOR_A_TENANT / MIB / 1024);
}

/* It counts nothing yet. */
static bool begin_upload(void *data, GError **error)
{
    Upload *upload = data;
    return db_write(&DB_STATEMENT("INSERT INTO build_uploads VALUES (?1, ?2, ?2, 0, ?3)",
                                  DB_TEXT_OF(upload->tenant), DB_TEXT_OF(upload->blob),
                                  DB_NUMBER_OF(now_ms() + GRACE_MS)),
                    1, false, error);
}

static bool reserve(const Upload *upload, GError **error)
{
    int64_t now = now_ms();
    DbStatement statements[] = {
        DB_STATEMENT("UPDATE build_uploads SET size = size + ?3, due_ms = ?4"
                     " WHERE tenant = ?1 AND hash = ?2 AND due_ms > ?5"
                     " AND (SELECT SUM(size) FROM build_uploads WHERE tenant = ?1) + ?3 <= ?6",
                     DB_TEXT_OF(upload->tenant), DB_TEXT_OF(upload->blob),
                     DB_NUMBER_OF(PIECES_OF_RESERVATION * BLOB_PIECE_SIZE),
                     DB_NUMBER_OF(now + GRACE_MS), DB_NUMBER_OF(now),
                     DB_NUMBER_OF(MAX_STORED_FOR_A_TENANT)),
        BLOB_EXPIRE(blob_of(upload), BLOB_WHOLE, now + GRACE_MS),
    };
    return write_or_refuse(statements, G_N_ELEMENTS(statements), error);
}

static bool put_piece(uint64_t index, Bytes bytes, void *upload, GError **error)
{
    return (index % PIECES_OF_RESERVATION > 0 || reserve(upload, error)) &&
           blob_put(blob_of(upload), index, bytes, error);
}

/* The upload that is replaced, and those longest unused that are over the tenant's limit. */
#define DISPLACED                                                                                \
    "SELECT blob_name FROM (SELECT blob_name, hash, SUM(size) OVER (ORDER BY due_ms DESC, hash)" \
    " AS total FROM build_uploads WHERE tenant = ?1 AND hash <> blob_name) AS uploads"           \
    " WHERE hash = ?2 OR total > ?3"

static bool end_upload(uint64_t size, void *data, GError **error)
{
    Upload *upload = data;
    int64_t now = now_ms();
    DbValue tenant = DB_TEXT_OF(upload->tenant), hash = DB_TEXT_OF(upload->hash);
    DbValue room = DB_NUMBER_OF(MAX_SIZE_FOR_A_TENANT - size);
    DbStatement statements[] = {
        DB_STATEMENT("DELETE FROM build_uploads WHERE tenant = ?1 AND hash = ?2 AND due_ms > ?3",
                     tenant, DB_TEXT_OF(upload->blob), DB_NUMBER_OF(now)),
        DB_STATEMENT("UPDATE blob_expiries SET due_ms = ?4"
                     " WHERE tenant = ?1 AND name IN (" DISPLACED ")",
                     tenant, hash, room, DB_NUMBER_OF(now + GRACE_MS)),
        DB_STATEMENT("UPDATE build_uploads SET hash = blob_name, due_ms = ?4"
                     " WHERE tenant = ?1 AND blob_name IN (" DISPLACED ")",
                     tenant, hash, room, DB_NUMBER_OF(now + GRACE_MS)),
        DB_STATEMENT("INSERT INTO build_uploads VALUES (?1, ?2, ?3, ?4, ?5)", tenant, hash,
                     DB_TEXT_OF(upload->blob), DB_NUMBER_OF(size), DB_NUMBER_OF(now + KEPT_MS)),
        BLOB_EXPIRE(blob_of(upload), BLOB_WHOLE, now + KEPT_MS + GRACE_MS),
    };
    return write_or_refuse(statements, G_N_ELEMENTS(statements), error);
}

static void discard(void *data)
{
    Upload *upload = data;
    DbStatement statements[] = {
        DB_STATEMENT("DELETE FROM build_uploads WHERE tenant = ?1 AND hash = ?2",
                     DB_TEXT_OF(upload->tenant), DB_TEXT_OF(upload->blob)),
        BLOB_EXPIRE(blob_of(upload), BLOB_WHOLE, now_ms()),
    };
    db_write(statements, G_N_ELEMENTS(statements), false, NULL);
}

static void on_upload_done(HttpExchange *exchange, const GError *error, void *upload)
{
    if (error) {
        e2b_refuse(exchange, e2b_http_status(error_status(error)), "%s", error->message);
        workers_run(control.queries, discard, (Callback)upload_free, upload);
    } else {
        http_respond(exchange, 200, NULL, NO_BYTES);
        upload_free(upload);
    }
}

void uploads_serve(HttpExchange *exchange)
{
    static const IntakeHandler handler = {begin_upload, put_piece, end_upload, on_upload_done};
    const HttpHead *head = http_incoming(exchange);
    const char *rest = head->target + strlen(UPLOADS_PATH), *last = strrchr(rest, '/');
    g_autofree char *grant = g_strndup(rest, last ? (size_t)(last - rest) : 0);
    if (!g_str_equal(head->method, "PUT") || !last ||
        !token_matches(TOKEN_UPLOAD, grant, last + 1)) {
        e2b_refuse(exchange, 403, "this is no link for an upload");
        return;
    }
    g_auto(GStrv) parts = g_strsplit(grant, "/", 0);
    if (g_ascii_strtoll(parts[2], NULL, 10) < now_ms()) {
        e2b_refuse(exchange, 403, "the link for this upload has expired");
        return;
    }
    Upload *upload = upload_new(parts[0], parts[1]);
    random_name(stpcpy(upload->blob, "upload-"), 20);
    intake_start(exchange, MAX_SIZE, &handler, upload);
}

bool uploads_sweep(GError **error)
{
    char any[NAME_SIZE];
    DbValue now = DB_NUMBER_OF(now_ms());
    return table_select_name(
               DB_STATEMENT("SELECT tenant FROM build_uploads WHERE due_ms < ?1", now), any,
               error) &&
           (!*any || db_write(&DB_STATEMENT("DELETE FROM build_uploads WHERE due_ms < ?1", now), 1,
                              false, error));
}
