#include "node/report.h"

#include "base/log.h"
#include "node/capacity.h"
#include "node/node.h"
#include "node/pool.h"
#include "node/registry.h"
#include "node/template.h"

/* The loop's. */
static GList *subscribers;
static NodeInfo state = {.substrate = SUBSTRATE_HOST, .progress = "starting"};

static void send_info(void *stream, void *unused)
{
    NodeInfo info = state;
    g_strlcpy(info.accelerator, node.kvm ? "kvm" : "tcg", sizeof info.accelerator);
    capacity_describe(&info);
    pool_count(&info.pool_size, &info.pool_ready);
    stream_send_message(stream, NODE_TAG_INFO, &node_info_schema, &info);
}

static void send_templates(void *stream, void *unused)
{
    const Snapshot *base = template_base();
    if (!base)
        return;
    NodeTemplate template = {BASE_TEMPLATE, base->record.machine.resources};
    g_strlcpy(template.version, base->record.info.id, NAME_SIZE);
    stream_send_message(stream, NODE_TAG_TEMPLATE, &node_template_schema, &template);
}

typedef struct {
    char id[NAME_SIZE];
    NodeWish wish;
} News;

static void send_state(Stream *stream, const Sandbox *sandbox, NodeWish wish)
{
    const SandboxRecord *record = &sandbox->record;
    NodeSandbox message = {record->execution, sandbox_runs(sandbox), record->stopped_ms,
                           record->crashed, wish};
    stream_send_message(stream, NODE_TAG_SANDBOX, &node_sandbox_schema, &message);
}

static void send_news(void *stream, void *data)
{
    const News *news = data;
    Sandbox sandbox;
    if (registry_get(news->id, &sandbox))
        send_state(stream, &sandbox, news->wish);
}

static void on_unsubscribed(Status status, Bytes payload, void *stream)
{
    subscribers = g_list_remove(subscribers, stream);
}

void report_subscribe(Stream *stream)
{
    static const StreamHandler handler = {.closed = on_unsubscribed};
    stream_set_handler(stream, &handler, stream);
    subscribers = g_list_prepend(subscribers, stream);

    g_autoptr(GArray) all = registry_all();
    for (unsigned i = 0; i < all->len; i++)
        send_state(stream, &g_array_index(all, Sandbox, i), WISH_NONE);
    send_templates(stream, NULL);
    send_info(stream, NULL);
}

static void publish_info(void *unused)
{
    g_list_foreach(subscribers, send_info, NULL);
}

static void schedule_info(void *unused)
{
    static Deferred publish = {publish_info};
    deferred_schedule(&publish);
}

void report_info(void)
{
    loop_post(schedule_info, NULL);
}

static void publish_news(void *news)
{
    g_list_foreach(subscribers, send_news, news);
    schedule_info(NULL);
    g_free(news);
}

void report_sandbox(const char *id, NodeWish wish)
{
    News *news = g_new(News, 1);
    g_strlcpy(news->id, id, sizeof news->id);
    news->wish = wish;
    loop_post(publish_news, news);
}

static void publish_progress(void *data)
{
    g_autofree char *text = data;
    g_list_foreach(subscribers, send_templates, NULL);
    schedule_info(NULL);
    g_strlcpy(state.progress, text ? text : "", sizeof state.progress);
}

void report_progress(const char *text)
{
    log_info("%s", text ? text : "ready");
    loop_post(publish_progress, g_strdup(text));
}

static void publish_failure(void *data)
{
    g_autofree char *text = data;
    g_strlcpy(state.error, text, sizeof state.error);
    schedule_info(NULL);
}

void report_failure(const char *text)
{
    log_warning("%s", text);
    loop_post(publish_failure, g_strdup(text));
}
