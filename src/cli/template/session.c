#include "cli/template/session.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/loop.h"
#include "cli/say.h"

#define POLL_MS 50
#define BLOCK_SIZE (256 * KIB)
#define MAX_REFUSAL_SIZE (64 * KIB)
/* For how long the server may be away, as in a restart, while a build is followed. */
#define PATIENCE_US G_TIME_SPAN_MINUTE

typedef struct {
    json_t *reply;
    GError *error;
    bool done;
} Outcome;

static bool interrupted;

static void on_done(const json_t *reply, const GError *error, void *data)
{
    Outcome *outcome = data;
    *outcome = (Outcome){json_incref((json_t *)reply), error ? g_error_copy(error) : NULL, true};
    loop_stop();
}

static json_t *await(Outcome *outcome, GError **error)
{
    while (!outcome->done)
        loop_run();
    if (outcome->error)
        g_propagate_error(error, outcome->error);
    return outcome->reply;
}

json_t *session_call(E2b *client, const char *method, const char *target, json_t *request,
                     GError **error)
{
    Outcome outcome = {0};
    e2b_call(client, method, target, request, on_done, &outcome);
    return await(&outcome, error);
}

typedef struct {
    int fd;
    Buffer reply;
    Outcome outcome;
} Sender;

static void end_sending(Sender *sender, const json_t *reply, GError *error)
{
    if (!sender->outcome.done)
        on_done(reply, error, &sender->outcome);
    g_clear_error(&error);
}

static void send_more(HttpExchange *exchange, void *data)
{
    Sender *sender = data;
    g_autofree void *block = g_malloc(BLOCK_SIZE);
    while (sender->fd >= 0 && !sender->outcome.done && !http_congested(exchange)) {
        ssize_t size = read(sender->fd, block, BLOCK_SIZE);
        if (size > 0) {
            http_send_body(exchange, BYTES(block, (size_t)size));
        } else if (size == 0) {
            sender->fd = -1;
            http_send_end(exchange);
        } else {
            GError *error = NULL;
            fail_errno(&error, "cannot read the files");
            end_sending(sender, NULL, error);
        }
    }
}

static void on_reply_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    Sender *sender = data;
    if (buffer_size(&sender->reply) < MAX_REFUSAL_SIZE)
        buffer_append(&sender->reply, bytes);
}

static void on_reply_end(HttpExchange *exchange, void *data)
{
    Sender *sender = data;
    GError *error = NULL;
    g_autoptr(json_t) reply =
        reply_parse(http_incoming(exchange)->status, buffer_bytes(&sender->reply), &error);
    end_sending(sender, reply, error);
}

static void on_failed(HttpExchange *exchange, const GError *error, void *sender)
{
    end_sending(sender, NULL, g_error_copy(error));
}

static bool put_file(E2b *client, const char *url, int fd, GError **error)
{
    static const HttpHandler handler = {
        .body = on_reply_body, .end = on_reply_end, .drained = send_more, .failed = on_failed};
    struct stat status;
    g_autoptr(GUri) link = g_uri_parse(url, G_URI_FLAGS_ENCODED, error);
    if (!link)
        return false;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read the files");
    g_autofree char *size = g_format_size_full((guint64)status.st_size, G_FORMAT_SIZE_IEC_UNITS);
    say("Uploading %s", size);

    HttpHead head = {.method = "PUT", .target = g_uri_get_path(link), .length = status.st_size};
    E2bStream *stream = e2b_stream_open(client, NULL, &head, "application/x-tar", error);
    if (!stream)
        return false;
    Sender sender = {fd};
    http_exchange_set_handler(stream->exchange, &handler, &sender);
    send_more(stream->exchange, &sender);
    g_autoptr(json_t) reply = await(&sender.outcome, error);
    e2b_stream_free(stream);
    buffer_clear(&sender.reply);
    return reply != NULL;
}

static bool upload(E2b *client, const char *template, const Pack *pack, GError **error)
{
    g_autofree char *target = g_strdup_printf("/templates/%s/files/%s", template, pack->hash);
    g_autoptr(json_t) link = session_call(client, "GET", target, NULL, error);
    if (!link || json_is_true(json_object_get(link, "present")))
        return link != NULL;
    auto_fd int fd = pack_open(pack, error);
    return fd >= 0 && put_file(client, reply_text(link, "url"), fd, error);
}

static void on_interrupt(void *unused)
{
    if (interrupted)
        _exit(128 + SIGINT);
    interrupted = true;
}

static void on_paused(void *outcome)
{
    on_done(NULL, NULL, outcome);
}

static void pause_briefly(void)
{
    Outcome outcome = {0};
    Timer *timer = timer_new(on_paused, &outcome);
    timer_start(timer, POLL_MS);
    await(&outcome, NULL);
    timer_free(timer);
}

static json_t *ask_patiently(E2b *client, const char *target, GError **error)
{
    for (int64_t deadline = g_get_monotonic_time() + PATIENCE_US;; pause_briefly()) {
        g_autoptr(GError) problem = NULL;
        json_t *reply = session_call(client, "GET", target, NULL, &problem);
        if (reply)
            return reply;
        if (reply_is_refusal(problem) || interrupted || g_get_monotonic_time() > deadline) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return NULL;
        }
    }
}

bool session_follow(E2b *client, const char *template, const char *build, GError **error)
{
    loop_on_signal(SIGINT, on_interrupt, NULL);
    loop_on_signal(SIGTERM, on_interrupt, NULL);
    for (size_t offset = 0; !interrupted;) {
        g_autofree char *target = g_strdup_printf("/templates/%s/builds/%s/status?logsOffset=%zu",
                                                  template, build, offset);
        g_autoptr(json_t) status = ask_patiently(client, target, error);
        if (!status)
            return false;
        const json_t *entries = json_object_get(status, "logEntries");
        for (size_t i = 0; i < json_array_size(entries); i++, offset++)
            say("%s", reply_text(json_array_get(entries, i), "message"));
        if (json_array_size(entries) > 0)
            continue;
        if (g_str_equal(reply_text(status, "status"), "ready"))
            return true;
        if (g_str_equal(reply_text(status, "status"), "error"))
            return fail(error, STATUS_CONFLICT, "%s",
                        reply_text(json_object_get(status, "reason"), "message"));
        pause_briefly();
    }
    g_autofree char *target = g_strdup_printf("/templates/%s/builds/%s/cancel", template, build);
    g_autoptr(json_t) reply = session_call(client, "POST", target, NULL, error);
    return reply && fail(error, STATUS_CANCELLED, "the build was cancelled");
}

char *session_build(E2b *client, json_t *request, json_t *recipe, const GPtrArray *packs,
                    GError **error)
{
    g_autoptr(json_t) granted =
        session_call(client, "POST", "/v3/templates", json_incref(request), error);
    if (!granted)
        return NULL;
    const char *template = reply_text(granted, "templateID"),
               *build = reply_text(granted, "buildID");
    for (unsigned i = 0; i < packs->len; i++)
        if (!upload(client, template, packs->pdata[i], error))
            return NULL;
    g_autofree char *target = g_strdup_printf("/v2/templates/%s/builds/%s", template, build);
    g_autoptr(json_t) started = session_call(client, "POST", target, json_incref(recipe), error);
    return started && session_follow(client, template, build, error) ? g_strdup(template) : NULL;
}
