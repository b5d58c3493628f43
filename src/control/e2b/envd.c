/* Finds a request's endpoint, checks its token or signature, and finds the way to its sandbox. */
#include "control/e2b/envd.h"

#include "base/error.h"
#include "control/e2b/error.h"
#include "control/e2b/files.h"
#include "control/e2b/reply.h"
#include "control/e2b/rpc.h"
#include "control/e2b/signature.h"
#include "control/token.h"

typedef struct {
    const char *method;
    const char *path; /* a prefix, if it ends with a slash */
    /* Takes the exchange, and borrows the rest. */
    void (*serve)(HttpExchange *exchange, Route *route, const Query *query);
    void (*refuse)(HttpExchange *exchange, const char *sandbox, const GError *error);
    const char *signed_as; /* unless NULL, a signature for this operation replaces the token */
} Endpoint;

/* A request that waits for its sandbox to be found. */
typedef struct {
    HttpExchange *exchange; /* NULL once the client has left */
    const Endpoint *endpoint;
    Query *query;
    char *sandbox;
} Admission;

typedef struct {
    HttpExchange *exchange;
    Route *route;
    GuestCall *call;
} Probe;

static void probe_free(Probe *probe)
{
    route_unref(probe->route);
    g_free(probe);
}

static void on_probe_answered(Bytes reply, const GError *error, void *data)
{
    Probe *probe = data;
    GuestStatus status;
    if (!error && message_decode(&guest_status_schema, reply, &status) && status.ready)
        reply_empty(probe->exchange, 204, (HttpHeader[]){{"cache-control", "no-store"}, {0}});
    else
        e2b_refuse_missing_sandbox(probe->exchange, probe->route->execution.sandbox);
    probe_free(probe);
}

static void on_probe_abandoned(HttpExchange *exchange, const GError *error, void *data)
{
    Probe *probe = data;
    guest_call_cancel(probe->call);
    http_exchange_release(exchange);
    probe_free(probe);
}

static void serve_health(HttpExchange *exchange, Route *route, const Query *query)
{
    static const GuestCallHandler guest_handler = {.closed = on_probe_answered};
    static const HttpHandler client_handler = {.failed = on_probe_abandoned};
    Probe *probe = g_new(Probe, 1);
    *probe = (Probe){exchange, route_ref(route),
                     guest_call_start(route, GUEST_STATUS, NULL, &guest_handler, probe)};
    http_exchange_set_handler(exchange, &client_handler, probe);
}

static void serve_process(HttpExchange *exchange, Route *route, const Query *query)
{
    rpc_serve(exchange, route, process_methods, strrchr(query->path, '/') + 1);
}

static void serve_filesystem(HttpExchange *exchange, Route *route, const Query *query)
{
    rpc_serve(exchange, route, filesystem_methods, strrchr(query->path, '/') + 1);
}

static const Endpoint endpoints[] = {
    {"POST", "/process.Process/", serve_process, rpc_refuse},
    {"POST", "/filesystem.Filesystem/", serve_filesystem, rpc_refuse},
    {"GET", "/files", download_serve, reply_error, "read"},
    {"HEAD", "/files", download_serve, reply_error, "read"},
    {"POST", "/files", upload_serve, reply_error, "write"},
    {"GET", "/health", serve_health, reply_error},
};

/* A NULL `method` matches any. */
static const Endpoint *find_endpoint(const char *method, const char *target)
{
    for (size_t i = 0; i < G_N_ELEMENTS(endpoints); i++) {
        const Endpoint *endpoint = &endpoints[i];
        size_t size = strlen(endpoint->path);
        if (strncmp(target, endpoint->path, size) != 0 ||
            (method && !g_str_equal(method, endpoint->method)))
            continue;
        if (endpoint->path[size - 1] == '/' || strcspn(target, "?") == size)
            return endpoint;
    }
    return NULL;
}

static void on_route(Route *route, const GError *error, void *data)
{
    Admission *admission = data;
    if (admission->exchange && error) {
        admission->endpoint->refuse(admission->exchange, admission->sandbox, error);
    } else if (admission->exchange) {
        http_set_reading(admission->exchange, true);
        admission->endpoint->serve(admission->exchange, route, admission->query);
    }
    g_clear_pointer(&admission->query, query_free);
    g_free(admission->sandbox);
    g_free(admission);
}

static void on_authenticated(const char *sandbox, const GError *error, void *data)
{
    Admission *admission = data;
    admission->sandbox = g_strdup(sandbox);
    if (error)
        on_route(NULL, error, admission);
    else
        route_resolve(sandbox, on_route, admission);
}

static void on_client_left(HttpExchange *exchange, const GError *error, void *data)
{
    Admission *admission = data;
    g_clear_pointer(&admission->exchange, http_exchange_release);
}

/* Passes with no `sandbox` only if it gives a `signature`, whose signer is still to be found. */
static bool authenticate(Admission *admission, const char *sandbox, Signature **signature,
                         GError **error)
{
    const HttpHead *head = http_incoming(admission->exchange);
    const char *token = http_header(head, "x-access-token");
    const char *operation = admission->endpoint->signed_as;

    admission->query = query_parse(head->target, error);
    if (!admission->query)
        return false;
    if (operation && (!token || (!sandbox && query_get(admission->query, "signature")))) {
        *signature = signature_parse(admission->query, operation, error);
        return *signature && (!sandbox || signature_verify(*signature, sandbox, error));
    }
    if (!sandbox)
        return fail(error, STATUS_INVALID, "the request names no sandbox: send E2b-Sandbox-Id");
    return token_matches(TOKEN_ACCESS, sandbox, token) ||
           fail(error, STATUS_UNAUTHENTICATED, "X-Access-Token is missing or wrong");
}

static void admit(HttpExchange *exchange, const Endpoint *endpoint, const char *sandbox)
{
    static const HttpHandler handler = {.failed = on_client_left};
    Admission *admission = g_new(Admission, 1);
    *admission = (Admission){exchange, endpoint};
    http_exchange_set_handler(exchange, &handler, admission);
    http_set_reading(exchange, false);

    g_autoptr(Signature) signature = NULL;
    g_autoptr(GError) error = NULL;
    if (authenticate(admission, sandbox, &signature, &error) && !sandbox)
        signature_find_signer(g_steal_pointer(&signature), on_authenticated, admission);
    else
        on_authenticated(sandbox, error, admission);
}

static void serve_preflight(HttpExchange *exchange)
{
    /* A wildcard would not cover Authorization. */
    const char *wanted = http_header(http_incoming(exchange), "access-control-request-headers");
    reply_empty(exchange, 204,
                (HttpHeader[]){{"access-control-allow-methods", "GET, HEAD, POST"},
                               {"access-control-allow-headers", wanted ?: "*"},
                               {"access-control-max-age", "7200"},
                               {"vary", "access-control-request-headers"},
                               {0}});
}

static void refuse_method(HttpExchange *exchange, const Endpoint *first)
{
    g_autoptr(GString) allowed = g_string_new(first->method);
    for (const Endpoint *next = first + 1; next < endpoints + G_N_ELEMENTS(endpoints); next++)
        if (g_str_equal(next->path, first->path))
            g_string_append_printf(allowed, ", %s", next->method);
    reply_refusal(exchange, 405, "the path does not take this method",
                  &(HttpHeader){"allow", allowed->str});
}

void envd_serve(HttpExchange *exchange, const char *sandbox)
{
    const HttpHead *head = http_incoming(exchange);
    const Endpoint *endpoint = find_endpoint(head->method, head->target);
    if (endpoint) {
        admit(exchange, endpoint, sandbox);
        return;
    }

    endpoint = find_endpoint(NULL, head->target);
    if (!endpoint)
        reply_refusal(exchange, 404,
                      "no such path: a sandbox serves /health, /files, /process.Process and "
                      "/filesystem.Filesystem",
                      NULL);
    else if (g_str_equal(head->method, "OPTIONS"))
        serve_preflight(exchange);
    else
        refuse_method(exchange, endpoint);
}

bool envd_claims(const HttpHead *head)
{
    /* The API has a /health of its own, but a preflight never carries the sandbox's header. */
    const Endpoint *endpoint = find_endpoint(NULL, head->target);
    return endpoint && (endpoint->serve != serve_health || g_str_equal(head->method, "OPTIONS"));
}
