/* E2B's calls that build a template: ask for a build, upload files, send the recipe, follow it. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/build/builtin.h"
#include "control/build/engine.h"
#include "control/build/journal.h"
#include "control/build/uploads.h"
#include "control/builder.h"

#define MAX_CPUS 64
#define MIN_MEMORY_MIB 128
#define MAX_MEMORY_MIB (1024 * 1024)
#define MAX_DISK_MIB (16 * 1024 * 1024)
#define MAX_ENTRIES 100

static const char *const level_names[] = {"debug", "info", "warn", "error", NULL};

static bool read_size(const json_t *body, const char *key, int64_t minimum, int64_t maximum,
                      uint32_t *size, GError **error)
{
    int64_t value = 0;
    bool done = json_member_number(body, key, minimum, maximum, &value, error);
    *size = (uint32_t)value;
    return done;
}

static bool read_names(const json_t *body, char name[TEMPLATE_NAME_SIZE], Buffer *tags,
                       GError **error)
{
    const char *reference = "";
    char tag[TEMPLATE_NAME_SIZE];
    json_t *listed = NULL;
    if (!json_member_text(body, "alias", &reference, error) ||
        !json_member_text(body, "name", &reference, error) ||
        !json_member_array(body, "tags", &listed, error) ||
        !templates_parse(reference, name, tag, error) ||
        (*tag && !templates_add_tag(tags, tag, error)))
        return false;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *text = json_string_value(json_array_get(listed, i));
        if (!text)
            return fail(error, STATUS_INVALID, "tags must hold only strings");
        if (!templates_add_tag(tags, text, error))
            return false;
    }
    return buffer_size(tags) > 0 || templates_add_tag(tags, DEFAULT_TAG, error);
}

static bool request_build(ApiCall *call, GError **error)
{
    static const char *const known[] = {"name",       "alias",         "tags",
                                        "teamID",     "cpuCount",      "memoryMB",
                                        "diskSizeMB", "minFreeDiskMb", NULL};
    const json_t *body = call->body;
    char name[TEMPLATE_NAME_SIZE];
    auto_buffer Buffer tags = {0};
    Build wish = {0};
    Resources *sizes = &wish.resources;
    Template template;
    if (!json_only_members(body, known, error) || !read_names(body, name, &tags, error) ||
        !read_size(body, "cpuCount", 1, MAX_CPUS, &sizes->cpus, error) ||
        !read_size(body, "memoryMB", MIN_MEMORY_MIB, MAX_MEMORY_MIB, &sizes->memory_mib, error) ||
        !read_size(body, "diskSizeMB", MIN_DISK_MIB, MAX_DISK_MIB, &sizes->disk_mib, error) ||
        !read_size(body, "minFreeDiskMb", 0, MAX_DISK_MIB, &wish.free_disk_mib, error) ||
        !templates_ensure(call->tenant, name, &template, error))
        return false;
    g_strlcpy(wish.tenant, call->tenant, sizeof wish.tenant);
    g_strlcpy(wish.template, template.id, sizeof wish.template);
    wish.tags = text_list_of(&tags);
    g_autoptr(Build) build = builds_add(&wish, error);
    if (!build)
        return false;

    json_t *tag_names = json_array();
    TEXT_LIST_FOREACH (tag, build->tags)
        json_array_append_new(tag_names, json_string(tag));
    call->response = json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:o}", "templateID", template.id,
                               "buildID", build->id, "public", false, "aliases", template.name,
                               "names", template.name, "tags", tag_names);
    return true;
}

static bool link_upload(ApiCall *call, GError **error)
{
    const char *hash = call->names[1];
    bool present;
    if (!templates_get(call->tenant, call->name, &(Template){0}, error) ||
        !upload_hash_check(hash, error) || !uploads_find(call->tenant, hash, &present, error))
        return false;
    /* The client reaches the link the way that it reached this call. */
    bool secure =
        call->over_tls || g_strcmp0(http_header(call->head, "x-forwarded-proto"), "https") == 0;
    g_autofree char *target = uploads_sign_target(call->tenant, hash);
    g_autofree char *url =
        g_strconcat(secure ? "https://" : "http://", call->head->host, target, NULL);
    call->response = json_pack("{s:b, s:o}", "present", present, "url", json_text(url));
    return true;
}

static Build *find_build(const ApiCall *call, GError **error)
{
    Template template;
    if (!templates_get(call->tenant, call->name, &template, error))
        return NULL;
    g_autoptr(Build) build = builds_get(call->tenant, call->names[1], error);
    bool found = build && (g_str_equal(build->template, template.id) ||
                           fail(error, STATUS_NOT_FOUND, "the template has no such build"));
    return found ? g_steal_pointer(&build) : NULL;
}

/* Everybody may follow the build of the built-in template. */
static Build *find_to_follow(const ApiCall *call, GError **error)
{
    g_autoptr(Build) build = builds_get(SHARED_TENANT, call->names[1], NULL);
    Template builtin;
    if (build && templates_get(SHARED_TENANT, INTERPRETER_TEMPLATE, &builtin, NULL) &&
        g_str_equal(build->template, builtin.id))
        return g_steal_pointer(&build);
    return find_build(call, error);
}

static bool build_interpreter(ApiCall *call, GError **error)
{
    g_autoptr(Build) build =
        json_only_members(call->body, (const char *[]){NULL}, error) ? builtin_build(error) : NULL;
    if (build)
        call->response =
            json_pack("{s:s, s:s}", "templateID", build->template, "buildID", build->id);
    return build != NULL;
}

static bool start_build(ApiCall *call, GError **error)
{
    g_autoptr(Build) build = find_build(call, error);
    Recipe *recipe = build ? recipe_read(call->body, error) : NULL;
    return recipe && engine_start(build, recipe, error);
}

static bool cancel_build(ApiCall *call, GError **error)
{
    g_autoptr(Build) build = find_to_follow(call, error);
    if (build && !g_str_equal(build->tenant, call->tenant))
        return fail(error, STATUS_FORBIDDEN, "all tenants share this build, so it goes on");
    return build && builds_fail(build->id, "", "the build was cancelled", error);
}

static void add_entry(const JournalEntry *entry, void *entries)
{
    json_array_append_new(entries,
                          json_pack("{s:o, s:s, s:s, s:s}", "timestamp", json_time(entry->time_ms),
                                    "level", level_names[entry->level], "step", entry->step,
                                    "message", entry->message));
}

static json_t *read_entries(const ApiCall *call, const Build *build, JournalQuery query,
                            GError **error)
{
    g_autoptr(json_t) entries = json_array();
    query.limit = MAX_ENTRIES;
    bool done = api_query_number(call, "limit", 0, MAX_ENTRIES, &query.limit, error) &&
                api_query_word(call, "level", level_names, &query.level, error) &&
                journal_read(build->id, &query, add_entry, entries, error);
    return done ? g_steal_pointer(&entries) : NULL;
}

static bool get_status(ApiCall *call, GError **error)
{
    JournalQuery query = {.to_ms = INT64_MAX};
    g_autoptr(Build) build = find_to_follow(call, error);
    if (!build || !api_query_number(call, "logsOffset", 0, INT32_MAX, &query.offset, error))
        return false;
    json_t *entries = read_entries(call, build, query, error);
    if (!entries)
        return false;
    json_t *reason = build->state != BUILD_FAILED
                         ? NULL
                         : json_pack("{s:s, s:s*, s:[]}", "message", build->reason, "step",
                                     *build->step ? build->step : NULL, "logEntries");
    call->response = json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID", build->template,
                               "buildID", build->id, "status", build_state_names[build->state],
                               "logs", "logEntries", entries, "reason", reason);
    return true;
}

static bool get_logs(ApiCall *call, GError **error)
{
    static const char *const directions[] = {"forward", "backward", NULL};
    unsigned backward = 0;
    g_autoptr(Build) build = find_to_follow(call, error);
    if (!build || !api_query_word(call, "direction", directions, &backward, error))
        return false;
    JournalQuery query = {.to_ms = INT64_MAX, .newest_first = backward};
    json_t *entries = api_query_number(call, "cursor", 0, INT64_MAX,
                                       backward ? &query.to_ms : &query.from_ms, error)
                          ? read_entries(call, build, query, error)
                          : NULL;
    if (entries)
        call->response = json_pack("{s:o}", "logs", entries);
    return entries != NULL;
}

const Endpoint e2b_build_endpoints[] = {
    {"POST", "/v3/templates", request_build, 202, WAITS_ON_DATABASE},
    {"GET", "/templates/*/files/*", link_upload, 201, WAITS_ON_DATABASE},
    {"POST", "/v2/templates/*/builds/*", start_build, 202, WAITS_ON_DATABASE},
    {"GET", "/templates/*/builds/*/status", get_status, 200, WAITS_ON_DATABASE},
    {"GET", "/templates/*/builds/*/logs", get_logs, 200, WAITS_ON_DATABASE},
    {"POST", "/templates/*/builds/*/cancel", cancel_build, 204, WAITS_ON_DATABASE},
    {"POST", "/space/v1/interpreter/builds", build_interpreter, 202, WAITS_ON_DATABASE},
    {0},
};
