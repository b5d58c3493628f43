/*
 * A request is judged, and then waits for up to three things in turn: a verified connection, its
 * body if the control plane says that a field is to be replaced, and its credentials. So a
 * credential is fetched, and its use counted, only when it can be sent at once.
 */
#include "gateway/intercept/request.h"

#include "base/error.h"
#include "base/sealed.h"
#include "gateway/audit.h"
#include "gateway/intercept/inject.h"
#include "gateway/intercept/screen.h"
#include "gateway/policy.h"
#include "gateway/uplink.h"
#include "http/relay.h"

/* In the whole gateway. */
#define MAX_REQUESTS 2048
/* Connections that a request tries, when they turn out to be closed. */
#define MAX_ATTEMPTS 3

typedef struct {
    HttpRelay relay;
    GList link;
    Origin *origin;
    const HttpHead *head;
    Lease lease;
    unsigned attempts;

    Question *question;
    Buffer injections, body;
    Screen *screen;
    bool has_credentials, gathered, sent;
} Request;

static unsigned request_count;

static void advance(Request *request);

static void request_free(Request *request)
{
    Origin *origin = request->origin;
    http_relay_clear(&request->relay);
    upstream_end_lease(origin->upstream, &request->lease);
    g_clear_pointer(&request->question, question_cancel);
    g_clear_pointer(&request->screen, screen_free);
    secret_buffer_clear(&request->injections);
    secret_buffer_clear(&request->body);
    g_queue_unlink(&origin->requests, &request->link);
    deferred_schedule(&origin->request_ended);
    request_count--;
    g_free(request);
}

static void audit(const Request *request, bool allowed, const char *reason)
{
    audit_record(&request->origin->destination, EGRESS_HTTP, allowed, reason, request->head->method,
                 request->head->target);
}

/* Answers in the server's place, or breaks off a response that has begun. */
static void end_with(Request *request, unsigned status, const char *message)
{
    g_autofree char *body = g_strdup_printf("Space gateway: %s\n", message);
    if (status)
        http_respond(g_steal_pointer(&request->relay.client), status, "text/plain; charset=utf-8",
                     bytes_of_text(body));
    request_free(request);
}

G_GNUC_PRINTF(3, 4) static void refuse(Request *request, unsigned status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    audit(request, false, message);
    end_with(request, status, message);
}

static void refuse_for(Request *request, const GError *error, unsigned otherwise)
{
    static const unsigned statuses[UINT8_MAX + 1] = {
        [STATUS_FORBIDDEN] = 403, [STATUS_TOO_LARGE] = 413, [STATUS_EXHAUSTED] = 429};
    unsigned status = statuses[(uint8_t)error_status(error)];
    refuse(request, status ? status : otherwise, "%s", error->message);
}

/* Many frameworks let a header stand for the method. The result borrows from `list`. */
static TextList method_overrides(const HttpHead *head, Buffer *list)
{
    static const char *const names[] = {"x-http-method", "x-http-method-override",
                                        "x-method-override", NULL};
    for (size_t i = 0; i < head->header_count; i++)
        if (g_strv_contains(names, head->headers[i].name))
            text_list_add(list, head->headers[i].value);
    return text_list_of(list);
}

static Verdict judge(const Request *request)
{
    Destination destination = request->origin->destination;
    if (request->lease.client)
        destination.address = request->lease.address;
    const HttpHead *head = request->head;
    Verdict verdict =
        egress_judge_request(policy_current(), &destination, head->method, head->target);
    auto_buffer Buffer list = {0};
    TextList overrides = method_overrides(head, &list);
    TEXT_LIST_FOREACH (method, overrides)
        if (verdict.allow)
            verdict = egress_judge_request(policy_current(), &destination, method, head->target);
    return verdict;
}

/* Ends the request if the policy denies it. */
static bool passes_policy(Request *request)
{
    Verdict verdict = judge(request);
    if (verdict.allow)
        return true;
    audit(request, false, verdict.rule);
    g_autofree char *message =
        g_strdup_printf("%s to %s is denied by the network rule \"%s\"", request->head->method,
                        request->origin->name, verdict.rule);
    end_with(request, request->relay.answered ? 0 : 403, message);
    return false;
}

static bool takes_credentials(const Origin *origin)
{
    return origin->tls && !origin->by_address &&
           egress_intercepts(policy_current(), origin->destination.host, origin->destination.port);
}

static HttpDraft draft_of(const HttpHead *head)
{
    HttpDraft draft = http_draft_new(head);
    for (size_t i = 0; i < head->header_count; i++)
        http_draft_add(&draft, head->headers[i].name, head->headers[i].value);
    return draft;
}

static void on_response(HttpRelay *relay, const HttpHead *head)
{
    Request *request = (Request *)relay;
    g_auto(HttpDraft) response = draft_of(head);
    g_autoptr(GError) error = NULL;
    /* It would lead the guest to HTTP/3 or another port, where no credential is added. */
    http_draft_remove(&response, "alt-svc");
    if (request->screen && !screen_response(request->screen, &response, &error))
        refuse_for(request, error, 502);
    else
        http_send_head(relay->client, &response.head);
}

static bool pass_body(HttpRelay *relay, Bytes *input, GError **error)
{
    Request *request = (Request *)relay;
    auto_buffer Buffer masked = {0};
    if (!request->screen) {
        http_send_body(relay->client, *input);
        *input = NO_BYTES;
    } else if (screen_body(request->screen, input, &masked, error)) {
        http_send_body(relay->client, buffer_bytes(&masked));
    } else {
        audit(request, false, (*error)->message);
        return false;
    }
    return true;
}

static bool pass_end(HttpRelay *relay, const HttpHead *received, GError **error)
{
    Request *request = (Request *)relay;
    auto_buffer Buffer masked = {0};
    g_auto(HttpDraft) trailers = draft_of(received);
    if (request->screen) {
        if (!screen_end(request->screen, &masked, error))
            return false;
        screen_headers(request->screen, &trailers);
    }
    http_send_body(relay->client, buffer_bytes(&masked));
    http_send_trailers(relay->client, &trailers.head);
    return true;
}

static void on_over(HttpRelay *relay, const GError *error)
{
    request_free((Request *)relay);
}

static void on_unanswered(HttpRelay *relay, const GError *error)
{
    Request *request = (Request *)relay;
    if (request->lease.reused && http_safe_to_repeat(request->head) &&
        request->attempts < MAX_ATTEMPTS) {
        upstream_end_lease(request->origin->upstream, &request->lease);
        advance(request);
        return;
    }
    g_autofree char *message =
        g_strdup_printf("%s gave no answer: %s", request->origin->name, error->message);
    end_with(request, 502, message);
}

/* A proxy's error page may quote the request. */
static void mask_login(Request *request, const char *login)
{
    auto_secret_buffer Buffer secrets = {0}, list = {0};
    text_list_add(&secrets, strchr(login, ' ') + 1);
    Injection mask = {INJECT_NOTHING, .secrets = text_list_of(&secrets)};
    g_clear_pointer(&request->screen, screen_free);
    request->screen = screen_new(message_list_add(&injection_schema, &mask, &list));
}

static void address_to_proxy(Request *request, HttpDraft *draft)
{
    const Origin *origin = request->origin;
    g_autofree char *authority = host_join_port(origin->name, origin->destination.port);
    draft->head.origin = http_draft_keep(draft, g_strconcat("http://", authority, NULL));
    char *login = policy_proxy_authorization();
    if (login) {
        http_draft_set(draft, "proxy-authorization", http_draft_keep(draft, login));
        mask_login(request, login);
    }
}

static void send_request(Request *request)
{
    g_auto(HttpDraft) draft = draft_of(request->head);
    if (!*draft.head.host)
        draft.head.host = request->origin->name;
    if (request->origin->destination.forwarded)
        address_to_proxy(request, &draft);
    inject_head(buffer_bytes(&request->injections), &draft);
    if (request->screen)
        screen_request(request->screen, &draft);
    if (!request->sent)
        audit(request, true, judge(request).rule);
    request->sent = true;

    if (!request->gathered) {
        http_relay_send(&request->relay, request->lease.client, &draft.head);
        return;
    }
    /* The server must go by the type that the body was read as. */
    const char *type = http_header(request->head, "content-type");
    if (type)
        http_draft_set(&draft, "content-type", type);
    http_relay_send_whole(&request->relay, request->lease.client, &draft.head,
                          buffer_bytes(&request->body));
}

static void on_body(HttpExchange *exchange, Bytes body, const GError *body_error, void *data)
{
    Request *request = data;
    request->gathered = true;
    buffer_append(&request->body, body);
    if (body_error)
        refuse_for(request, body_error, 400);
    else
        advance(request);
}

static bool is_injection_list(Bytes list)
{
    for (Injection injection; message_list_next(&injection_schema, &list, &injection);)
        if (injection.kind > INJECT_FIELD)
            return false;
    return list.size == 0;
}

static bool is_body_pending(const Request *request)
{
    return !request->gathered && request->head->length != 0;
}

static void on_credentials(Bytes reply, const GError *error, void *data)
{
    Request *request = data;
    g_autoptr(GError) fault = NULL;
    request->question = NULL;
    if (error) {
        refuse_for(request, error, 503);
    } else if (!is_injection_list(reply)) {
        refuse(request, 503, "this sandbox's gateway is too old for its credentials");
    } else if (inject_wants_body(reply) && is_body_pending(request)) {
        http_gather_body(request->relay.client, INJECT_MAX_BODY_SIZE, on_body, request);
    } else if (inject_wants_body(reply) && request->gathered &&
               !inject_body(reply, request->head, &request->body, &fault)) {
        refuse_for(request, fault, error_status(fault) == STATUS_UNSUPPORTED ? 415 : 400);
    } else {
        request->has_credentials = true;
        buffer_append(&request->injections, reply);
        request->screen = screen_new(reply);
        advance(request);
    }
}

/* Their whole purpose is to send the request back. */
static bool asks_for_echo(const HttpHead *head)
{
    return g_ascii_strcasecmp(head->method, "TRACE") == 0 ||
           g_ascii_strcasecmp(head->method, "TRACK") == 0;
}

static void ask_for_credentials(Request *request)
{
    const HttpHead *head = request->head;
    if (asks_for_echo(head)) {
        refuse(request, 405, "%s is not sent to a host that has credentials", head->method);
        return;
    }
    g_autofree char *path = g_strndup(head->target, strcspn(head->target, "?"));
    auto_buffer Buffer overrides = {0}, body = {0};
    EgressTarget target = {request->origin->name,
                           request->origin->destination.port,
                           head->method,
                           path,
                           .overrides = method_overrides(head, &overrides),
                           .body_pending = is_body_pending(request)};
    request->question =
        uplink_ask(UPLINK_CREDENTIALS, message_encode(&egress_target_schema, &target, &body),
                   on_credentials, request);
}

static void on_granted(const GError *error, void *data)
{
    Request *request = data;
    if (!error) {
        advance(request);
        return;
    }
    g_autoptr(GError) failure = g_error_copy(error);
    fail_context(&failure, "cannot reach %s", request->origin->name);
    refuse_for(request, failure, 502);
}

static void advance(Request *request)
{
    Origin *origin = request->origin;
    Lease *lease = &request->lease;
    if (lease->client && !http_client_ready(lease->client) && request->attempts < MAX_ATTEMPTS)
        upstream_end_lease(origin->upstream, lease);

    if (!lease->client) {
        request->attempts++;
        upstream_lease(origin->upstream, lease);
    } else if (!request->has_credentials && takes_credentials(origin)) {
        ask_for_credentials(request);
    } else {
        send_request(request);
    }
}

/* Servers that share an address go by this header, so it could lead a credential to another. */
static bool names_origin(const Origin *origin, const char *header)
{
    if (!*header) /* HTTP/1.0 */
        return true;
    uint16_t port;
    g_autofree char *host = host_split_port(header, &port);
    if (!host || (port && port != origin->destination.port))
        return false;
    char name[HOST_SIZE];
    return g_ascii_strcasecmp(host_normalise(bytes_of_text(host), name) ? name : host,
                              origin->name) == 0;
}

void request_serve(Origin *origin, HttpExchange *exchange)
{
    static const HttpRelayHandler handler = {on_response, on_unanswered, on_over, pass_body,
                                             pass_end};
    const HttpHead *head = http_incoming(exchange);
    Request *request = g_new(Request, 1);
    *request = (Request){
        .link = {request}, .origin = origin, .head = head, .lease = {on_granted, request}};
    http_relay_init(&request->relay, exchange, &handler);
    g_queue_push_tail_link(&origin->requests, &request->link);

    if (++request_count > MAX_REQUESTS)
        refuse(request, 429, "the sandbox has %d requests under way", MAX_REQUESTS);
    else if (!names_origin(origin, head->host))
        refuse(request, 421, "the request is for %.*s, on a connection to %s port %u", HOST_SIZE,
               head->host, origin->name, origin->destination.port);
    else if (strchr(head->target, '#'))
        refuse(request, 400, "the request's target has a fragment");
    else if (origin->destination.forwarded && (asks_for_echo(head) || *head->target != '/'))
        refuse(request, 405, "this %s request is not sent to a proxy", head->method);
    else if (passes_policy(request))
        advance(request);
}

void requests_judge_again(Origin *origin)
{
    for (GList *link = origin->requests.head, *next; link; link = next) {
        next = link->next;
        passes_policy(link->data);
    }
}

void requests_break_off(Origin *origin)
{
    while (origin->requests.head)
        request_free(origin->requests.head->data);
}
