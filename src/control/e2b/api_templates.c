/* E2B's calls about templates that exist, and their tags. To E2B a snapshot is a template too. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/e2b/envd.h"
#include "control/e2b/options.h"
#include "control/e2b/page.h"
#include "control/snapshots.h"
#include "control/templates.h"

static bool is_shared(const Template *template)
{
    return g_str_equal(template->tenant, SHARED_TENANT);
}

static json_t *describe_template(const Template *template)
{
    return json_pack("{s:s, s:b, s:[s], s:[s], s:o, s:o, s:o, s:I}", "templateID", template->id,
                     "public", is_shared(template), "aliases", template->name, "names",
                     template->name, "createdAt", json_time(template->created_ms), "updatedAt",
                     json_time(template->updated_ms), "lastSpawnedAt",
                     template->spawned_ms ? json_time(template->spawned_ms) : json_null(),
                     "spawnCount", (json_int_t) template->spawn_count);
}

/* One that has gone meanwhile, like a template with no tag, shows as having no size. */
static json_t *describe_build(const Tag *tag)
{
    g_autoptr(Version) version = versions_get(tag->version, NULL);
    Resources size = version ? version->resources : (Resources){0};
    return json_pack("{s:s, s:i, s:i, s:i, s:s}", "buildID", tag->build, "cpuCount", size.cpus,
                     "memoryMB", size.memory_mib, "diskSizeMB", size.disk_mib, "envdVersion",
                     ENVD_VERSION);
}

/* With the build that a create would get, or else the last one that was tagged. */
static json_t *describe_listed(const Template *template, GError **error)
{
    Tag tag = {0};
    if (!templates_get_tag(template, DEFAULT_TAG, &tag, NULL)) {
        g_autoptr(GArray) tags = templates_list_tags(template, error);
        if (!tags)
            return NULL;
        if (tags->len > 0)
            tag = g_array_index(tags, Tag, 0);
    }
    json_t *object = describe_template(template);
    json_object_update_new(object, describe_build(&tag));
    json_object_update_new(object,
                           json_pack("{s:n, s:I, s:s}", "createdBy", "buildCount",
                                     (json_int_t) template->build_count, "buildStatus", "ready"));
    return object;
}

static bool list_templates(ApiCall *call, GError **error)
{
    g_auto(Page) page = {0};
    if (!page_begin(&page, call, error))
        return false;
    /* The older call has no pages. */
    if (!g_str_has_prefix(call->query->path, "/v2/"))
        page.limit = INT32_MAX;
    g_autoptr(GArray) templates = templates_list(call->tenant, page.after, page.limit + 1, error);
    for (unsigned i = 0; templates && i < templates->len; i++) {
        const Template *template = &g_array_index(templates, Template, i);
        json_t *item = describe_listed(template, error);
        if (!item)
            return false;
        page_add(&page, template->created_ms, template->id, item);
    }
    return templates != NULL;
}

static bool get_template(ApiCall *call, GError **error)
{
    Template template;
    g_autoptr(GArray) tags = templates_find(call->tenant, call->name, &template, error)
                                 ? templates_list_tags(&template, error)
                                 : NULL;
    if (!tags)
        return false;
    json_t *builds = json_array();
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < tags->len; i++) {
        Tag *tag = &g_array_index(tags, Tag, i);
        if (!g_hash_table_add(seen, tag->build))
            continue;
        json_t *build = describe_build(tag);
        json_object_update_new(build, json_pack("{s:s, s:o, s:o}", "status", "ready", "createdAt",
                                                json_time(tag->created_ms), "updatedAt",
                                                json_time(tag->created_ms)));
        json_array_append_new(builds, build);
    }
    call->response = describe_template(&template);
    json_object_set_new(call->response, "builds", builds);
    return true;
}

static bool find_alias(ApiCall *call, GError **error)
{
    g_autofree char *name = e2b_untagged(call->name);
    char snapshot[NAME_SIZE];
    Template template = {0};
    Tag tag;
    const char *colon = strchr(name, ':');
    g_autofree char *tag_name = colon ? g_ascii_strdown(colon + 1, -1) : NULL;
    if (!store_find_snapshot(call->tenant, name, snapshot, error) ||
        (!*snapshot && (!templates_find(call->tenant, name, &template, error) ||
                        (tag_name && !templates_get_tag(&template, tag_name, &tag, error)))))
        return false;
    call->response = json_pack("{s:s, s:b}", "templateID", *snapshot ? snapshot : template.id,
                               "public", is_shared(&template));
    return true;
}

static bool find_own(const ApiCall *call, const char *name, Template *template, GError **error)
{
    if (templates_get(call->tenant, name, template, NULL))
        return true;
    if (!templates_find(call->tenant, name, template, error))
        return false;
    if (strchr(name, ':'))
        return fail(error, STATUS_INVALID, "name the template %s without a tag", template->name);
    return fail(error, STATUS_FORBIDDEN, "the template %s is built in", template->name);
}

static bool delete_template(ApiCall *call, GError **error)
{
    g_autofree char *name = e2b_untagged(call->name);
    g_autoptr(GError) fault = NULL;
    Template template;
    char snapshot[NAME_SIZE];
    if (!store_find_snapshot(call->tenant, name, snapshot, error))
        return false;
    if (!*snapshot && find_own(call, name, &template, &fault))
        return templates_delete(&template, error);
    if (*snapshot || error_status(fault) == STATUS_NOT_FOUND)
        return snapshots_delete(call->tenant, name, error);
    g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

static bool update_template(ApiCall *call, GError **error)
{
    Template template;
    if (!json_only_members(call->body, (const char *[]){"public", NULL}, error) ||
        !find_own(call, call->name, &template, error))
        return false;
    bool public = is_shared(&template);
    if (!json_member_flag(call->body, "public", &public, error))
        return false;
    if (public != is_shared(&template))
        return fail(error, STATUS_UNSUPPORTED,
                    "the option public is not supported: a template is public exactly if the "
                    "tenant \"" SHARED_TENANT "\" has built it");
    call->response = json_pack("{s:[s]}", "names", template.name);
    return true;
}

static bool list_tags(ApiCall *call, GError **error)
{
    Template template;
    g_autoptr(GArray) tags = templates_find(call->tenant, call->name, &template, error)
                                 ? templates_list_tags(&template, error)
                                 : NULL;
    call->response = json_array();
    for (unsigned i = 0; tags && i < tags->len; i++) {
        const Tag *tag = &g_array_index(tags, Tag, i);
        json_array_append_new(call->response,
                              json_pack("{s:s, s:s, s:o}", "tag", tag->name, "buildID", tag->build,
                                        "createdAt", json_time(tag->created_ms)));
    }
    return tags != NULL;
}

/* A request about tags: `key` holds "name[:tag]", and "tags" a list. */
typedef struct {
    Template template;
    char tag[TEMPLATE_NAME_SIZE];
    Buffer tags;
} TagRequest;

static void tag_request_clear(TagRequest *request)
{
    buffer_clear(&request->tags);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TagRequest, tag_request_clear)

static bool read_tag_request(const ApiCall *call, const char *key, TagRequest *request,
                             GError **error)
{
    const char *reference = NULL;
    char name[TEMPLATE_NAME_SIZE];
    json_t *list = NULL, *item;
    size_t index;
    if (!json_only_members(call->body, (const char *[]){key, "tags", NULL}, error) ||
        !json_member_text(call->body, key, &reference, error) ||
        !json_member_array(call->body, "tags", &list, error))
        return false;
    if (!reference || json_array_size(list) == 0)
        return fail(error, STATUS_INVALID, "%s is missing", reference ? "tags" : key);
    json_array_foreach (list, index, item) {
        if (!json_is_string(item))
            return fail(error, STATUS_INVALID, "tags[%zu] must be a string", index);
        if (!templates_add_tag(&request->tags, json_string_value(item), error))
            return false;
    }
    return templates_parse(reference, name, request->tag, error) &&
           find_own(call, name, &request->template, error);
}

static bool assign_tags(ApiCall *call, GError **error)
{
    g_auto(TagRequest) request = {0};
    Tag target;
    if (!read_tag_request(call, "target", &request, error) ||
        !templates_get_tag(&request.template, request.tag, &target, error) ||
        !templates_copy_tag(&request.template, &target, text_list_of(&request.tags), error))
        return false;
    json_t *tags = json_array();
    TEXT_LIST_FOREACH (tag, text_list_of(&request.tags))
        json_array_append_new(tags, json_string(tag));
    call->response = json_pack("{s:o, s:s}", "tags", tags, "buildID", target.build);
    return true;
}

static bool remove_tags(ApiCall *call, GError **error)
{
    g_auto(TagRequest) request = {0};
    if (!read_tag_request(call, "name", &request, error))
        return false;
    if (*request.tag)
        return fail(error, STATUS_INVALID, "name the template without a tag, and list it in tags");
    return templates_remove_tags(&request.template, text_list_of(&request.tags), error);
}

/* The first that matches is taken. */
const Endpoint e2b_template_endpoints[] = {
    {"GET", "/templates", list_templates, 200, WAITS_ON_DATABASE},
    {"GET", "/v2/templates", list_templates, 200, WAITS_ON_DATABASE},
    {"POST", "/templates/tags", assign_tags, 201, WAITS_ON_NODE},
    {"DELETE", "/templates/tags", remove_tags, 204, WAITS_ON_NODE},
    {"GET", "/templates/aliases/*", find_alias, 200, WAITS_ON_DATABASE},
    {"GET", "/templates/*", get_template, 200, WAITS_ON_DATABASE},
    {"GET", "/templates/*/tags", list_tags, 200, WAITS_ON_DATABASE},
    {"PATCH", "/templates/*", update_template, 200, WAITS_ON_DATABASE},
    {"PATCH", "/v2/templates/*", update_template, 200, WAITS_ON_DATABASE},
    {"DELETE", "/templates/*", delete_template, 204, WAITS_ON_NODE},
    {0},
};
