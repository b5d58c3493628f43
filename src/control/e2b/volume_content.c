#include "control/e2b/volume_content.h"

#include <errno.h>

#include "base/error.h"
#include "base/log.h"
#include "control/control.h"
#include "control/e2b/error.h"
#include "control/e2b/volume_calls.h"
#include "control/intake.h"
#include "control/token.h"

#define PREFIX "/volumecontent/"
#define BEARER "Bearer "
#define MAX_BODY_SIZE (64 * KIB)
#define MAX_BACKLOG 2048

G_STATIC_ASSERT(BLOB_PIECE_SIZE == VOLUME_BLOCK_SIZE);

typedef struct {
    const char *method, *resource;
    VolumeCallStep *run;
    unsigned status;
} Route;

static const Route routes[] = {
    {"GET", "/path", volume_call_stat, 200},        {"PATCH", "/path", volume_call_update, 200},
    {"DELETE", "/path", volume_call_remove, 204},   {"GET", "/dir", volume_call_list, 200},
    {"POST", "/dir", volume_call_make_folder, 201}, {"GET", "/file", volume_call_download, 200},
    {"PUT", "/file", volume_call_end_upload, 201},
};

typedef struct {
    VolumeCall call;
    const Route *route;
    char *id;

    /* Of a download. */
    HttpExchange *exchange;
    uint64_t sent;
    bool begun, reading, abandoned;
    Buffer block;
    GError *error;
} Job;

static void job_free(void *data)
{
    Job *job = data;
    g_clear_pointer(&job->call.query, query_free);
    buffer_clear(&job->call.body);
    json_decref(job->call.response);
    buffer_clear(&job->block);
    g_clear_error(&job->error);
    g_free(job->id);
    g_free(job);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, job_free)

static unsigned status_of(const GError *error)
{
    static const unsigned statuses[] = {
        [ENOENT] = 404,  [ESTALE] = 404, [EEXIST] = 409, [EISDIR] = 409,
        [ENOTDIR] = 409, [EFBIG] = 413,  [ENOSPC] = 507,
    };
    if (error->domain != VOLUME_ERROR)
        return error_status(error) == STATUS_CANCELLED ? 400 : e2b_http_status(error_status(error));
    return (size_t)error->code < G_N_ELEMENTS(statuses) && statuses[error->code]
               ? statuses[error->code]
               : 400;
}

/* Unlike in the rest of E2B's API, the code is a string. */
static void refuse(HttpExchange *exchange, unsigned status, const char *message)
{
    g_autoptr(json_t) body =
        json_pack("{s:o, s:o}", "code", json_sprintf("%u", status), "message", json_text(message));
    json_respond(exchange, status, body, status == 429 ? &(HttpHeader){"retry-after", "1"} : NULL);
}

static void refuse_job(HttpExchange *exchange, const Job *job, const GError *error)
{
    unsigned status = status_of(error);
    /* Below a file there is nothing, and the SDKs' exists() knows that only by a 404. */
    if (g_error_matches(error, VOLUME_ERROR, ENOTDIR) && job->route->status != 201)
        status = 404;
    if (status >= 500 && error->domain != VOLUME_ERROR)
        log_warning("volume %s: %s", job->id, error->message);
    g_autofree char *message =
        g_strdup_printf("%.1024s: %s", job->call.path,
                        g_error_matches(error, VOLUME_ERROR, ENOSPC)
                            ? "the volume has reached its limit of bytes or files"
                            : error->message);
    refuse(exchange, status, message);
}

static void pump(Job *job);

static void read_block(void *data)
{
    Job *job = data;
    const VolumeStat *file = &job->call.file;
    VolumeRequest request = {.op = VOLUME_READ,
                             .inode = file->inode,
                             .offset = job->sent,
                             .size = MIN(file->size - job->sent, VOLUME_BLOCK_SIZE)};
    if (volume_ask(&job->call.volume, request, &(VolumeStat){0}, &job->block, &job->error) &&
        buffer_size(&job->block) != request.size)
        fail(&job->error, STATUS_CONFLICT, "the file has shrunk while it was read");
}

static void on_block(void *data)
{
    static const HttpHeader type = {"content-type", "application/octet-stream"};
    Job *job = data;
    job->reading = false;
    if (job->error && !job->begun) {
        refuse_job(job->exchange, job, job->error);
        job_free(job);
        return;
    }
    if (!job->begun)
        http_send_head(job->exchange, &(HttpHead){.status = 200,
                                                  .headers = &type,
                                                  .header_count = 1,
                                                  .length = (int64_t)job->call.file.size});
    job->begun = true;
    if (!job->error)
        http_send_body(job->exchange, buffer_bytes(&job->block));
    job->sent += buffer_size(&job->block);
    buffer_consume(&job->block, buffer_size(&job->block));
    pump(job);
}

static void pump(Job *job)
{
    if (job->reading)
        return;
    bool whole = job->begun && !job->error && job->sent == job->call.file.size;
    if (whole)
        http_send_end(job->exchange);
    if (whole || job->error || job->abandoned) {
        http_exchange_release(job->exchange);
        job_free(job);
    } else if (!http_congested(job->exchange)) {
        job->reading = true;
        workers_run(control.blobs, read_block, on_block, job);
    }
}

static void on_drained(HttpExchange *exchange, void *job)
{
    pump(job);
}

static void on_failed(HttpExchange *exchange, const GError *error, void *data)
{
    Job *job = data;
    job->abandoned = true;
    pump(job);
}

static bool is_upload(const Job *job)
{
    return job->route->run == volume_call_end_upload;
}

static bool begin(void *data, GError **error)
{
    Job *job = data;
    return volume_get(NULL, job->id, &job->call.volume, error) &&
           (!is_upload(job) || volume_call_begin_upload(&job->call, error));
}

static bool take_piece(uint64_t index, Bytes bytes, void *data, GError **error)
{
    Job *job = data;
    VolumeRequest request = {.op = VOLUME_WRITE,
                             .inode = job->call.file.inode,
                             .offset = index * BLOB_PIECE_SIZE,
                             .data = bytes};
    if (is_upload(job))
        return volume_ask(&job->call.volume, request, &(VolumeStat){0}, NULL, error);
    buffer_append(&job->call.body, bytes);
    return true;
}

static bool run(uint64_t size, void *data, GError **error)
{
    Job *job = data;
    return job->route->run(&job->call, error) &&
           (g_str_equal(job->route->method, "GET") || db_sync(error));
}

static void discard_upload(void *data)
{
    Job *job = data;
    volume_ask(&job->call.volume,
               (VolumeRequest){.op = VOLUME_RELEASE, .inode = job->call.file.inode},
               &(VolumeStat){0}, NULL, NULL);
}

static void finish(HttpExchange *exchange, const GError *error, void *data)
{
    static const HttpHandler handler = {.drained = on_drained, .failed = on_failed};
    g_autoptr(Job) job = data;
    if (error) {
        refuse_job(exchange, job, error);
        if (is_upload(job) && job->call.file.inode)
            workers_run(control.blobs, discard_upload, job_free, g_steal_pointer(&job));
    } else if (job->route->run == volume_call_download) {
        job->exchange = exchange;
        http_exchange_set_handler(exchange, &handler, job);
        pump(g_steal_pointer(&job));
    } else {
        json_respond(exchange, job->route->status, job->call.response, NULL);
    }
}

/* Returns the HTTP status of a refusal, or 0. */
static unsigned admit(Job *job, const HttpHead *head, GError **error)
{
    job->call.query = query_parse(head->target, error);
    if (!job->call.query)
        return 400;
    const char *id = job->call.query->path + strlen(PREFIX), *resource = id + strcspn(id, "/");
    job->id = g_strndup(id, (size_t)(resource - id));
    job->call.path = query_get(job->call.query, "path");
    for (size_t i = 0; i < G_N_ELEMENTS(routes); i++)
        if (g_str_equal(routes[i].method, head->method) &&
            g_str_equal(routes[i].resource, resource))
            job->route = &routes[i];

    const char *authorization = http_header(head, "authorization");
    if (!authorization || g_ascii_strncasecmp(authorization, BEARER, strlen(BEARER)) != 0 ||
        !token_matches(TOKEN_VOLUME, job->id, authorization + strlen(BEARER)))
        fail(error, STATUS_UNAUTHENTICATED, "the volume's token is missing or wrong");
    else if (!job->route)
        fail(error, STATUS_UNSUPPORTED, "Space does not support %s %.200s", head->method,
             job->call.query->path);
    else if (!job->call.path || !*job->call.path)
        fail(error, STATUS_INVALID, "path is missing");
    else if (http_header(head, "content-encoding"))
        fail(error, STATUS_UNSUPPORTED, "Content-Encoding is not supported for a volume");
    else if (workers_backlog(control.blobs) > MAX_BACKLOG)
        fail(error, STATUS_EXHAUSTED, "too many requests are under way");
    return *error ? status_of(*error) : 0;
}

bool volume_content_claims(const HttpHead *head)
{
    return g_str_has_prefix(head->target, PREFIX);
}

void volume_content_serve(HttpExchange *exchange)
{
    static const IntakeHandler handler = {begin, take_piece, run, finish};
    g_autoptr(Job) job = g_new0(Job, 1);
    g_autoptr(GError) error = NULL;
    unsigned refusal = admit(job, http_incoming(exchange), &error);
    if (refusal) {
        refuse(exchange, refusal, error->message);
        return;
    }
    uint64_t limit = is_upload(job) ? (uint64_t)control.config->volume_mib * MIB : MAX_BODY_SIZE;
    intake_start(exchange, limit, &handler, g_steal_pointer(&job));
}
