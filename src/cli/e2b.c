#include "cli/e2b.h"

#include "base/error.h"
#include "base/loop.h"

#define DAEMON_PORT "49983"
#define JSON_TYPE "application/json"
#define CALL_TIMEOUT_MS 120000
#define MAX_REPLY_SIZE (16 * MIB)

struct E2b {
    const Access *access;
    GQueue kept_for_api, kept_for_sandboxes; /* idle HttpRemote */
    GQueue calls;
};

typedef struct {
    E2b *client;
    GList link;
    E2bStream *stream;
    Timer *timer;
    GError *error;       /* why it could not start */
    E2bSandbox *created; /* to fill in from the reply, or NULL */
    E2bDone done;
    void *data;
} Call;

static HttpRemote *take_connection(GQueue *kept, const char *url, const char *authority_file,
                                   GError **error)
{
    for (HttpRemote *remote; (remote = g_queue_pop_head(kept)); http_remote_free(remote))
        if (http_client_ready(remote->client))
            return remote;
    /* Any other address would be taken for a Unix socket. */
    if (strstr(url, "://"))
        return http_remote_connect(url, authority_file, error);
    fail(error, STATUS_INVALID, "%s does not start with http:// or https://", url);
    return NULL;
}

/* To the control API if `sandbox` is NULL. */
E2bStream *e2b_stream_open(E2b *client, const E2bSandbox *sandbox, const HttpHead *head,
                           const char *content_type, GError **error)
{
    const Access *access = client->access;
    GQueue *kept = sandbox ? &client->kept_for_sandboxes : &client->kept_for_api;
    HttpRemote *remote = take_connection(kept, sandbox ? access->sandbox_url : access->api_url,
                                         access->authority_file, error);
    if (!remote)
        return NULL;

    HttpHeader headers[5] = {{"content-type", content_type}};
    HttpHead request = *head;
    request.host = remote->host;
    request.headers = headers;
    request.header_count = 1;
    if (sandbox) {
        headers[request.header_count++] = (HttpHeader){"connect-protocol-version", "1"};
        headers[request.header_count++] = (HttpHeader){"e2b-sandbox-id", sandbox->id};
        headers[request.header_count++] =
            (HttpHeader){"e2b-sandbox-port", sandbox->port ? sandbox->port : DAEMON_PORT};
        headers[request.header_count++] = (HttpHeader){"x-access-token", sandbox->token};
    } else {
        headers[request.header_count++] = (HttpHeader){"x-api-key", access->key};
    }

    E2bStream *stream = g_new(E2bStream, 1);
    *stream = (E2bStream){kept, remote, http_client_request(remote->client, &request, NULL, NULL)};
    return stream;
}

void e2b_stream_free(E2bStream *stream)
{
    http_exchange_release(stream->exchange);
    g_queue_push_head(stream->kept, stream->remote);
    g_free(stream);
}

static void call_free(Call *call)
{
    g_queue_unlink(&call->client->calls, &call->link);
    g_clear_pointer(&call->stream, e2b_stream_free);
    timer_free(call->timer);
    g_clear_error(&call->error);
    g_free(call);
}

/* Frees the call first, so that the callback's next call can use the same connection. */
static void call_finish(Call *call, const json_t *reply)
{
    g_autoptr(GError) error = g_steal_pointer(&call->error);
    E2bDone done = call->done;
    void *data = call->data;
    call_free(call);
    done(error ? NULL : reply, error, data);
}

bool e2b_read_sandbox(const json_t *reply, E2bSandbox *sandbox, GError **error)
{
    const char *id = reply_text(reply, "sandboxID");
    const char *token = reply_text(reply, "envdAccessToken");
    if (!*id || strlen(id) >= sizeof sandbox->id || strlen(token) >= sizeof sandbox->token)
        return fail(error, STATUS_INTERNAL, "the reply describes no sandbox");
    g_strlcpy(sandbox->id, id, sizeof sandbox->id);
    g_strlcpy(sandbox->token, token, sizeof sandbox->token);
    return true;
}

static void on_reply(HttpExchange *exchange, Bytes body, const GError *error, void *data)
{
    Call *call = data;
    g_autoptr(json_t) reply = NULL;
    if (error)
        fail(&call->error, STATUS_DISCONNECTED, "%s", error->message);
    else
        reply = reply_parse(http_incoming(exchange)->status, body, &call->error);
    if (reply && call->created)
        e2b_read_sandbox(reply, call->created, &call->error);
    call_finish(call, reply);
}

static void on_timer(void *data)
{
    Call *call = data;
    if (!call->error)
        fail(&call->error, STATUS_TIMEOUT, "the server did not answer in time");
    call_finish(call, NULL);
}

static Call *call_start(E2b *client, const E2bSandbox *sandbox, const char *method,
                        const char *target, json_t *request, E2bDone done, void *data)
{
    g_autofree char *text = request ? json_dumps(request, JSON_COMPACT) : g_strdup("");
    json_decref(request);
    Bytes body = bytes_of_text(text);

    Call *call = g_new(Call, 1);
    *call = (Call){.client = client, .link.data = call, .done = done, .data = data};
    g_queue_push_tail_link(&client->calls, &call->link);
    call->timer = timer_new(on_timer, call);
    HttpHead head = {.method = method, .target = target, .length = (int64_t)body.size};
    call->stream = e2b_stream_open(client, sandbox, &head, JSON_TYPE, &call->error);
    if (!call->stream) {
        timer_start(call->timer, 0);
        return call;
    }
    if (!sandbox)
        timer_start(call->timer, CALL_TIMEOUT_MS);
    http_gather_body(call->stream->exchange, MAX_REPLY_SIZE, on_reply, call);
    http_send_body(call->stream->exchange, body);
    http_send_end(call->stream->exchange);
    return call;
}

void e2b_call(E2b *client, const char *method, const char *target, json_t *request, E2bDone done,
              void *data)
{
    call_start(client, NULL, method, target, request, done, data);
}

void e2b_rpc(E2b *client, const E2bSandbox *sandbox, const char *target, json_t *request,
             E2bDone done, void *data)
{
    call_start(client, sandbox, "POST", target, request, done, data);
}

void e2b_create(E2b *client, unsigned timeout_s, E2bSandbox *sandbox, E2bDone done, void *data)
{
    json_t *request = json_pack("{s:s, s:i}", "templateID", "base", "timeout", (int)timeout_s);
    call_start(client, NULL, "POST", "/v2/sandboxes", request, done, data)->created = sandbox;
}

void e2b_set_timeout(E2b *client, const E2bSandbox *sandbox, unsigned timeout_s, E2bDone done,
                     void *data)
{
    g_autofree char *target = g_strdup_printf("/sandboxes/%s/timeout", sandbox->id);
    e2b_call(client, "POST", target, json_pack("{s:i}", "timeout", (int)timeout_s), done, data);
}

void e2b_kill(E2b *client, const E2bSandbox *sandbox, E2bDone done, void *data)
{
    g_autofree char *target = g_strdup_printf("/sandboxes/%s", sandbox->id);
    e2b_call(client, "DELETE", target, NULL, done, data);
}

E2b *e2b_new(const Access *access)
{
    E2b *client = g_new0(E2b, 1);
    client->access = access;
    return client;
}

void e2b_free(E2b *client)
{
    while (client->calls.head)
        call_free(client->calls.head->data);
    g_queue_clear_full(&client->kept_for_api, (GDestroyNotify)http_remote_free);
    g_queue_clear_full(&client->kept_for_sandboxes, (GDestroyNotify)http_remote_free);
    g_free(client);
}
