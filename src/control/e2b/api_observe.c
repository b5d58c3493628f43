/* E2B's metrics, logs and lifecycle events. The first two are kept by the guest, while it runs. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/e2b/describe.h"
#include "control/egress/audit.h"
#include "control/guest_query.h"
#include "control/lifecycle.h"

#define MAX_LOG_ENTRIES 1000
#define MAX_EVENTS 100
#define MAX_SANDBOXES_AT_ONCE 100

typedef enum {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_WARN,
} Level;

static const char *const levels[] = {"debug", "info", "warn", "error", NULL};

static GPtrArray *ask_if_running(const ApiCall *call, const char *id, GuestOp op, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get_even_killed(call->tenant, id, error);
    if (!sandbox)
        return NULL;
    return sandbox->state == STATE_RUNNING ? guest_query(id, op, error) : g_ptr_array_new();
}

static json_t *read_metrics(const ApiCall *call, const char *id, GError **error)
{
    int64_t start = 0, end = INT64_MAX;
    if (!api_query_number(call, "start", 0, INT64_MAX, &start, error) ||
        !api_query_number(call, "end", 0, INT64_MAX, &end, error))
        return NULL;
    g_autoptr(GPtrArray) items = ask_if_running(call, id, GUEST_METRICS, error);
    if (!items)
        return NULL;

    g_autoptr(json_t) metrics = json_array();
    for (unsigned i = 0; i < items->len; i++) {
        GuestMetric metric;
        if (!guest_query_decode(items, i, &guest_metric_schema, &metric, error))
            return NULL;
        json_int_t seconds = metric.time_ms / 1000;
        if (seconds < start || seconds > end)
            continue;
        json_array_append_new(
            metrics, json_pack("{s:o, s:I, s:i, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp",
                               json_time(metric.time_ms), "timestampUnix", seconds, "cpuCount",
                               metric.cpu_count, "cpuUsedPct", metric.cpu_used_permille / 10.0,
                               "memUsed", metric.memory_used, "memTotal", metric.memory_total,
                               "memCache", metric.memory_cache, "diskUsed", metric.disk_used,
                               "diskTotal", metric.disk_total));
    }
    return g_steal_pointer(&metrics);
}

static bool get_metrics(ApiCall *call, GError **error)
{
    call->response = read_metrics(call, call->name, error);
    return call->response != NULL;
}

static bool get_latest_metrics(ApiCall *call, GError **error)
{
    const char *list = query_get(call->query, "sandbox_ids");
    g_auto(GStrv) ids = g_strsplit(list ? list : "", ",", -1);
    if (!*ids || g_strv_length(ids) > MAX_SANDBOXES_AT_ONCE)
        return fail(error, STATUS_INVALID, "sandbox_ids must list 1 to %d sandboxes",
                    MAX_SANDBOXES_AT_ONCE);

    json_t *latest = json_object();
    call->response = json_pack("{s:o}", "sandboxes", latest);
    for (char **id = ids; *id; id++) {
        g_autoptr(GError) fault = NULL;
        g_autoptr(json_t) metrics = read_metrics(call, *id, &fault);
        if (fault && error_status(fault) != STATUS_NO_SANDBOX) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
        if (json_array_size(metrics) > 0)
            json_object_set(latest, *id, json_array_get(metrics, json_array_size(metrics) - 1));
    }
    return true;
}

typedef struct {
    int64_t time_ms;
    Level level;
    json_t *json;
} LogEntry;

static void clear_entry(void *entry)
{
    json_decref(((LogEntry *)entry)->json);
}

static void add_entry(GArray *log, int64_t time_ms, Level level, const char *message,
                      json_t *fields)
{
    json_t *json = json_pack("{s:o, s:s, s:o, s:o}", "timestamp", json_time(time_ms), "level",
                             levels[level], "message", json_text(message), "fields", fields);
    g_array_append_vals(log, &(LogEntry){time_ms, level, json}, 1);
}

static void log_event(const Event *event, void *log)
{
    add_entry(log, event->time_ms, LEVEL_INFO, event->message,
              json_pack("{s:s}", "event", event->type));
}

static bool log_denial(const AuditRecord *record, void *data)
{
    GArray *log = data;
    g_autofree char *message = audit_explain(record);
    add_entry(log, record->entry.time_ms, LEVEL_WARN, message,
              json_pack("{s:s, s:o}", "event", audit_types[record->type], "rule",
                        json_text(record->entry.rule)));
    return log->len < MAX_LOG_ENTRIES;
}

static int compare_times(const void *a, const void *b)
{
    int64_t first = ((const LogEntry *)a)->time_ms, second = ((const LogEntry *)b)->time_ms;
    return (first > second) - (first < second);
}

/* The lifecycle events, the latest denials and the guest daemon's log, oldest first. */
static GArray *read_log(const ApiCall *call, GError **error)
{
    g_autoptr(GArray) log = g_array_new(FALSE, FALSE, sizeof(LogEntry));
    g_array_set_clear_func(log, clear_entry);
    g_autoptr(GPtrArray) items = ask_if_running(call, call->name, GUEST_LOGS, error);
    AuditQuery denials = {call->tenant, call->name, "network", .only_denied = true};
    if (!items || !audit_list(&denials, log_denial, log, error) ||
        !store_list_events(call->name, log_event, log, error))
        return NULL;
    for (unsigned i = 0; i < items->len; i++) {
        GuestLogEntry entry;
        if (!guest_query_decode(items, i, &guest_log_entry_schema, &entry, error))
            return NULL;
        add_entry(log, entry.time_ms, entry.level == GUEST_LOG_INFO ? LEVEL_INFO : LEVEL_WARN,
                  entry.message, e2b_describe_map(entry.fields));
    }
    g_array_sort(log, compare_times);
    return g_steal_pointer(&log);
}

static json_t *select_log(const ApiCall *call, const char *cursor_name, GError **error)
{
    static const char *const directions[] = {"forward", "backward", NULL};
    const char *search = query_get(call->query, "search");
    unsigned backward = 0, level = LEVEL_DEBUG;
    int64_t limit = MAX_LOG_ENTRIES, cursor = -1;
    if (!api_query_word(call, "direction", directions, &backward, error) ||
        !api_query_word(call, "level", levels, &level, error) ||
        !api_query_number(call, "limit", 0, INT32_MAX, &limit, error) ||
        !api_query_number(call, cursor_name, 0, INT64_MAX, &cursor, error))
        return NULL;
    g_autoptr(GArray) log = read_log(call, error);
    if (!log)
        return NULL;

    json_t *selected = json_array();
    for (unsigned i = 0; i < log->len && (int64_t)json_array_size(selected) < limit; i++) {
        LogEntry *entry = &g_array_index(log, LogEntry, backward ? log->len - 1 - i : i);
        const char *message = json_string_value(json_object_get(entry->json, "message"));
        bool reached =
            cursor < 0 || (backward ? entry->time_ms <= cursor : entry->time_ms >= cursor);
        if (reached && entry->level >= level && (!search || strstr(message, search)))
            json_array_append(selected, entry->json);
    }
    return selected;
}

static bool get_logs(ApiCall *call, GError **error)
{
    json_t *entries = select_log(call, "cursor", error);
    if (entries)
        call->response = json_pack("{s:o}", "logs", entries);
    return entries != NULL;
}

/* The older call also gives each entry as a line of JSON, with its fields at the top. */
static bool get_log_lines(ApiCall *call, GError **error)
{
    json_t *entries = select_log(call, "start", error), *entry;
    if (!entries)
        return false;
    json_t *lines = json_array();
    size_t index;
    json_array_foreach (entries, index, entry) {
        g_autoptr(json_t) flat = json_copy(entry);
        json_object_update_missing(flat, json_object_get(entry, "fields"));
        json_object_del(flat, "fields");
        g_autofree char *line = json_dumps(flat, JSON_COMPACT);
        json_array_append_new(lines, json_pack("{s:O, s:s}", "timestamp",
                                               json_object_get(entry, "timestamp"), "line", line));
    }
    call->response = json_pack("{s:o, s:o}", "logs", lines, "logEntries", entries);
    return true;
}

static void describe_event(const Event *event, void *events)
{
    json_array_append_new(
        events,
        json_pack("{s:s, s:o, s:s+, s:o, s:s, s:o, s:{s:o}}", "version", "v1", "id",
                  json_sprintf("%s-%" G_GUINT64_FORMAT, event->sandbox, event->revision), "type",
                  "sandbox.lifecycle.", event->type, "timestamp", json_time(event->time_ms),
                  "sandboxId", event->sandbox, "sandboxExecutionId",
                  json_sprintf("%" G_GUINT64_FORMAT, event->generation), "eventData", "message",
                  json_text(event->message)));
}

static bool get_events(ApiCall *call, GError **error)
{
    static const char *const flags[] = {"false", "true", NULL};
    int64_t offset = 0, limit = 10;
    unsigned ascending = 0;
    if (!api_query_number(call, "offset", 0, INT32_MAX, &offset, error) ||
        !api_query_number(call, "limit", 1, MAX_EVENTS, &limit, error) ||
        !api_query_word(call, "orderAsc", flags, &ascending, error))
        return false;
    g_autoptr(Sandbox) sandbox = lifecycle_get_even_killed(call->tenant, call->name, error);
    g_autoptr(json_t) events = json_array();
    if (!sandbox || !store_list_events(call->name, describe_event, events, error))
        return false;

    call->response = json_array();
    size_t count = json_array_size(events);
    for (size_t i = (size_t)offset; i < MIN(count, (size_t)(offset + limit)); i++) {
        json_t *event = json_array_get(events, ascending ? i : count - 1 - i);
        json_object_set_new(event, "sandboxTeamId", json_string(sandbox->tenant));
        json_object_set_new(event, "sandboxTemplateId", json_string(sandbox->template));
        json_array_append(call->response, event);
    }
    return true;
}

const Endpoint e2b_observe_endpoints[] = {
    {"GET", "/sandboxes/metrics", get_latest_metrics, 200, WAITS_ON_GUEST},
    {"GET", "/sandboxes/*/metrics", get_metrics, 200, WAITS_ON_GUEST},
    {"GET", "/v2/sandboxes/*/logs", get_logs, 200, WAITS_ON_GUEST},
    {"GET", "/sandboxes/*/logs", get_log_lines, 200, WAITS_ON_GUEST},
    {"GET", "/events/sandboxes/*", get_events, 200, WAITS_ON_DATABASE},
    {0},
};
