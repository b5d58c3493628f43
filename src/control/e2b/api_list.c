/* E2B's listings of sandboxes, with their filters and pages. */
#include "base/error.h"
#include "control/api_call.h"
#include "control/e2b/describe.h"

#define DEFAULT_PAGE_SIZE 100
#define MAX_PAGE_SIZE 1000

typedef struct {
    ApiCall *call;
    GHashTable *metadata;
    GStrv states;
    const char *template;
    int64_t limit;
    char *last; /* the cursor of the last one listed */
} Page;

static void page_clear(Page *page)
{
    g_clear_pointer(&page->metadata, g_hash_table_unref);
    g_strfreev(page->states);
    g_free(page->last);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Page, page_clear)

/* The SDKs escape each key and value, join them as a query, and send that as one parameter. */
static bool read_metadata(Page *page, GError **error)
{
    const char *text = query_get(page->call->query, "metadata");
    g_autoptr(GHashTable) pairs =
        g_uri_parse_params(text ? text : "", -1, "&", G_URI_PARAMS_WWW_FORM, NULL);
    page->metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    bool valid = pairs != NULL;

    GHashTableIter iterator;
    void *key, *value;
    if (pairs)
        g_hash_table_iter_init(&iterator, pairs);
    while (valid && g_hash_table_iter_next(&iterator, &key, &value)) {
        g_autofree char *plain_key = g_uri_unescape_string(key, NULL);
        g_autofree char *plain_value = g_uri_unescape_string(value, NULL);
        valid = plain_key && plain_value;
        if (valid)
            g_hash_table_insert(page->metadata, g_steal_pointer(&plain_key),
                                g_steal_pointer(&plain_value));
    }
    return valid || fail(error, STATUS_INVALID, "metadata must be escaped pairs: key=value&...");
}

/* Given as a list with commas, or several times. */
static bool read_states(Page *page, GError **error)
{
    g_autoptr(GStrvBuilder) states = g_strv_builder_new();
    const GPtrArray *parameters = page->call->query->parameters;
    for (unsigned i = 0; i < parameters->len; i += 2) {
        if (!g_str_equal(parameters->pdata[i], "state"))
            continue;
        g_auto(GStrv) words = g_strsplit(parameters->pdata[i + 1], ",", -1);
        for (char **word = words; *word; word++) {
            if (!g_str_equal(*word, "running") && !g_str_equal(*word, "paused"))
                return fail(error, STATUS_INVALID, "state must be running or paused");
            g_strv_builder_add(states, *word);
        }
    }
    page->states = g_strv_builder_end(states);
    return true;
}

static bool has_metadata(const Sandbox *sandbox, GHashTable *wanted)
{
    unsigned found = 0;
    const char *value = NULL;
    for (const char *key; (key = text_list_next(sandbox->metadata, value)) &&
                          (value = text_list_next(sandbox->metadata, key));)
        found += g_strcmp0(g_hash_table_lookup(wanted, key), value) == 0;
    return found == g_hash_table_size(wanted);
}

static bool add_to_page(const Sandbox *sandbox, void *data)
{
    Page *page = data;
    if (sandbox->state == STATE_CREATING || !has_metadata(sandbox, page->metadata) ||
        (*page->states && !g_strv_contains((const char **)page->states, e2b_state(sandbox))) ||
        (page->template && !g_str_equal(page->template, sandbox->template)))
        return true;

    if ((int64_t)json_array_size(page->call->response) == page->limit) {
        page->call->header_name = "x-next-token";
        page->call->header_value = g_steal_pointer(&page->last);
        return false;
    }
    json_array_append_new(page->call->response, e2b_describe_listed(sandbox));
    g_free(page->last);
    page->last =
        g_strdup_printf("%" G_GINT64_FORMAT "-%s", sandbox->created_ms, sandbox->execution.sandbox);
    return true;
}

static bool read_cursor(const ApiCall *call, SandboxQuery *query, GError **error)
{
    const char *token = query_get(call->query, "nextToken");
    if (!token || !*token)
        return true;
    char *rest;
    query->after_ms = g_ascii_strtoll(token, &rest, 10);
    query->after_id = rest + 1;
    return (*rest == '-' && name_is_valid(rest + 1)) ||
           fail(error, STATUS_INVALID, "nextToken is not one that a listing gave");
}

static bool read_start(const ApiCall *call, SandboxQuery *query, GError **error)
{
    const char *text = query_get(call->query, "startedAfter");
    if (!text)
        return true;
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text, NULL);
    if (!time)
        return fail(error, STATUS_INVALID, "startedAfter must be a time with its zone (RFC 3339)");
    query->created_from_ms =
        g_date_time_to_unix(time) * 1000 + (g_date_time_get_microsecond(time) + 500) / 1000;
    return true;
}

static bool list(ApiCall *call, GError **error)
{
    static const char *const orders[] = {"desc", "asc", NULL};
    g_auto(Page) page = {call, .template = query_get(call->query, "template"),
                         .limit = DEFAULT_PAGE_SIZE};
    SandboxQuery query = {call->tenant};
    unsigned ascending = 0;
    if (!read_metadata(&page, error) || !read_states(&page, error) ||
        !api_query_number(call, "limit", 1, MAX_PAGE_SIZE, &page.limit, error) ||
        !api_query_word(call, "order", orders, &ascending, error) ||
        !read_cursor(call, &query, error) || !read_start(call, &query, error))
        return false;
    query.oldest_first = ascending;
    call->response = json_array();
    return store_list(&query, add_to_page, &page, error);
}

/* The older call has no pages, and shows only what runs, which the nodes bound. */
static bool list_running(ApiCall *call, GError **error)
{
    g_auto(Page) page = {call, .states = g_strsplit("running", ",", -1), .limit = INT64_MAX};
    call->response = json_array();
    return read_metadata(&page, error) &&
           store_list(&(SandboxQuery){call->tenant}, add_to_page, &page, error);
}

const Endpoint e2b_list_endpoints[] = {
    {"GET", "/v2/sandboxes", list, 200, WAITS_ON_DATABASE},
    {"GET", "/sandboxes", list_running, 200, WAITS_ON_DATABASE},
    {0},
};
