#include "control/api.h"

#include "base/error.h"
#include "base/log.h"
#include "control/api_call.h"
#include "control/control.h"
#include "control/e2b/error.h"
#include "control/e2b/volumes.h"
#include "control/key.h"
#include "control/lifecycle.h"
#include "http/server.h"

#define MAX_BODY_SIZE MIB
/* Calls that wait for a worker. */
#define MAX_BACKLOG 2048
#define MAX_BACKLOG_PER_SANDBOX 1024

typedef struct {
    ApiCall call;
    HttpExchange *exchange;
    const Endpoint *endpoint;
    bool needs_key, caller_gone;
    bool congested; /* between two pages, with no worker */
    Buffer body;
    GError *error;
} Job;

static const Endpoint *const public_api[] = {e2b_list_endpoints,
                                             e2b_observe_endpoints,
                                             e2b_build_endpoints,
                                             e2b_sandbox_endpoints,
                                             e2b_snapshot_endpoints,
                                             e2b_template_endpoints,
                                             e2b_volume_endpoints,
                                             space_endpoints,
                                             network_endpoints,
                                             credential_endpoints,
                                             audit_endpoints,
                                             e2b_secret_endpoints,
                                             NULL};
static const Endpoint *const admin_api[] = {admin_endpoints, credential_endpoints, audit_endpoints,
                                            NULL};

bool api_query_number(const ApiCall *call, const char *name, int64_t minimum, int64_t maximum,
                      int64_t *value, GError **error)
{
    const char *text = query_get(call->query, name);
    return !text || g_ascii_string_to_signed(text, 10, minimum, maximum, value, NULL) ||
           fail(error, STATUS_INVALID,
                "%s must be a whole number from %" G_GINT64_FORMAT " to %" G_GINT64_FORMAT, name,
                minimum, maximum);
}

bool api_query_word(const ApiCall *call, const char *name, const char *const *words,
                    unsigned *value, GError **error)
{
    return json_find_word(name, query_get(call->query, name), words, value, error);
}

bool api_only_parameters(const ApiCall *call, const char *const *known, GError **error)
{
    const GPtrArray *parameters = call->query->parameters;
    for (unsigned i = 0; i < parameters->len; i += 2)
        if (!g_strv_contains(known, parameters->pdata[i]))
            return fail(error, STATUS_UNSUPPORTED, "the parameter %.100s is not supported",
                        (char *)parameters->pdata[i]);
    return true;
}

void api_note_created(ApiCall *call, const char *sandbox)
{
    text_list_add(&call->created, sandbox);
}

static void free_job(Job *job)
{
    for (size_t i = 0; i < API_MAX_NAMES; i++)
        g_free(job->call.names[i]);
    g_clear_pointer(&job->call.query, query_free);
    json_decref(job->call.body);
    json_decref(job->call.response);
    g_free(job->call.header_value);
    g_free(job->call.page_token);
    buffer_clear(&job->call.created);
    buffer_clear(&job->body);
    g_clear_error(&job->error);
    g_free(job);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, free_job)

static void run_job(void *data)
{
    Job *job = data;
    ApiCall *call = &job->call;
    if (job->needs_key &&
        !key_authenticate(http_header(call->head, "x-api-key"), call->tenant, &job->error))
        return;
    call->body = json_parse_object(buffer_bytes(&job->body), &job->error);
    if (call->body)
        job->endpoint->handle(call, &job->error);
}

static void kill_orphan(void *id)
{
    lifecycle_kill(NULL, id, NULL);
}

static bool enqueue(Job *job);

/* A response that has not been ended is broken off, so nobody takes it for whole. */
static void go_on(Job *job)
{
    job->congested = false;
    if (job->caller_gone || job->error || !job->call.page_token || !enqueue(job)) {
        http_exchange_release(job->exchange);
        free_job(job);
    }
}

static void send_page(Job *job)
{
    static const HttpHeader type = {"content-type", "application/x-ndjson"};
    ApiCall *call = &job->call;
    if (!call->page_token)
        http_send_head(job->exchange, &(HttpHead){.status = call->status,
                                                  .headers = &type,
                                                  .header_count = 1,
                                                  .length = HTTP_UNKNOWN_LENGTH});
    auto_buffer Buffer lines = {0};
    for (size_t i = 0; i < json_array_size(call->response); i++) {
        json_append(json_array_get(call->response, i), &lines);
        buffer_append(&lines, bytes_of_text("\n"));
    }
    http_send_body(job->exchange, buffer_bytes(&lines));
    g_clear_pointer(&call->response, json_decref);
    g_clear_pointer(&call->body, json_decref);
    g_free(call->page_token);
    call->page_token = g_steal_pointer(&call->header_value);
    if (!call->page_token && !job->error)
        http_send_end(job->exchange);

    job->congested = call->page_token && !job->caller_gone && http_congested(job->exchange);
    if (!job->congested)
        go_on(job);
}

static void finish_job(void *data)
{
    g_autoptr(Job) job = data;
    ApiCall *call = &job->call;
    if (job->caller_gone)
        TEXT_LIST_FOREACH (id, text_list_of(&call->created))
            workers_run(control.operations, kill_orphan, g_free, g_strdup(id));

    if (call->all_pages && (!job->error || call->page_token)) {
        send_page(g_steal_pointer(&job));
        return;
    }
    if (!job->error) {
        HttpHeader header = {call->header_name, call->header_value};
        json_respond(job->exchange, call->status, call->response, header.value ? &header : NULL);
        return;
    }
    unsigned status = e2b_http_status(error_status(job->error));
    if (status >= 500)
        log_warning("%s %s: %s", job->endpoint->method, call->query->path, job->error->message);
    if (status == 429 && call->retry_after)
        e2b_refuse_for_now(job->exchange, call->retry_after, job->error->message);
    else
        e2b_refuse(job->exchange, status, "%s", job->error->message);
}

static void on_drained(HttpExchange *exchange, void *data)
{
    Job *job = data;
    if (job->congested)
        go_on(job);
}

static void on_caller_gone(HttpExchange *exchange, const GError *error, void *data)
{
    Job *job = data;
    job->caller_gone = true;
    on_drained(exchange, job);
}

/* Calls that change a sandbox wait for its lock, which its guest can hold up for minutes. */
static bool enqueue(Job *job)
{
    Workers *pools[] = {control.queries, control.operations, control.guest_queries,
                        control.transfers};
    Workers *workers = pools[job->endpoint->waits];
    if (workers_backlog(workers) > MAX_BACKLOG)
        return false;
    if (*job->call.name && !g_str_equal(job->endpoint->method, "GET"))
        return workers_run_in_turn(workers, job->call.name, MAX_BACKLOG_PER_SANDBOX, run_job,
                                   finish_job, job);
    workers_run(workers, run_job, finish_job, job);
    return true;
}

static void on_body(HttpExchange *exchange, Bytes body, const GError *error, void *data)
{
    static const HttpHandler handler = {.drained = on_drained, .failed = on_caller_gone};
    g_autoptr(Job) job = data;
    if (error) {
        e2b_refuse(exchange, error_status(error) == STATUS_TOO_LARGE ? 413 : 400, "%s",
                   error->message);
        return;
    }
    buffer_append(&job->body, body);
    if (enqueue(job))
        http_exchange_set_handler(exchange, &handler, g_steal_pointer(&job));
    else
        e2b_refuse(exchange, 429, "too many requests are under way");
}

/* Each `*` stands for one segment, whose start goes into `names`. */
static bool path_matches(const char *pattern, const char *path, const char **names)
{
    for (; *pattern; pattern++) {
        size_t length = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (length == 0)
            return false;
        if (*pattern == '*')
            *names++ = path;
        path += length;
    }
    return !*path;
}

static bool decode_names(ApiCall *call, const char *const *names)
{
    for (size_t i = 0; i < API_MAX_NAMES; i++) {
        const char *name = names[i] ? names[i] : "";
        call->names[i] = g_uri_unescape_segment(name, name + strcspn(name, "/"), NULL);
        if (!call->names[i])
            return false;
    }
    return true;
}

/* Returns the HTTP status of a refusal, or 0. */
static unsigned find_endpoint(Job *job, const Endpoint *const *tables)
{
    /* Clients take a 404 about a sandbox to mean that it is gone, not that the call is unknown. */
    unsigned refusal = strstr(job->call.query->path, "/sandboxes/") ? 501 : 404;
    for (; *tables; tables++) {
        for (const Endpoint *endpoint = *tables; endpoint->path; endpoint++) {
            const char *names[API_MAX_NAMES] = {NULL};
            if (!path_matches(endpoint->path, job->call.query->path, names))
                continue;
            refusal = 405;
            if (!g_str_equal(endpoint->method, job->call.head->method))
                continue;
            job->endpoint = endpoint;
            job->call.status = endpoint->status;
            return decode_names(&job->call, names) ? 0 : 400;
        }
    }
    return refusal;
}

static void serve(HttpExchange *exchange, const Endpoint *const *tables, bool needs_key)
{
    g_autoptr(Job) job = g_new(Job, 1);
    const HttpHead *head = http_incoming(exchange);
    *job = (Job){.call.head = head,
                 .call.over_tls = http_over_tls(exchange),
                 .exchange = exchange,
                 .needs_key = needs_key};
    job->call.query = query_parse(head->target, &job->error);
    if (!job->call.query) {
        e2b_refuse(exchange, 400, "%s", job->error->message);
        return;
    }
    unsigned refusal = find_endpoint(job, tables);
    if (refusal)
        e2b_refuse(exchange, refusal, "Space does not support %s %.200s", head->method,
                   job->call.query->path);
    else
        http_gather_body(exchange, MAX_BODY_SIZE, on_body, g_steal_pointer(&job));
}

void api_serve_public(HttpExchange *exchange)
{
    serve(exchange, public_api, true);
}

void api_serve_admin(HttpExchange *exchange, void *unused)
{
    serve(exchange, admin_api, false);
}
