/* E2B's listings of sandboxes, with their filters and pages. */
#include "base/error.h"
#include "control/e2b/describe.h"
#include "control/e2b/page.h"

typedef struct {
    Page page;
    GHashTable *metadata;
    GStrv states;
    const char *template;
} Listing;

static void listing_clear(Listing *listing)
{
    page_clear(&listing->page);
    g_clear_pointer(&listing->metadata, g_hash_table_unref);
    g_strfreev(listing->states);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Listing, listing_clear)

/* The SDKs escape each key and value, join them as a query, and send that as one parameter. */
static bool read_metadata(Listing *listing, GError **error)
{
    const char *text = query_get(listing->page.call->query, "metadata");
    g_autoptr(GHashTable) pairs =
        g_uri_parse_params(text ? text : "", -1, "&", G_URI_PARAMS_WWW_FORM, NULL);
    listing->metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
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
            g_hash_table_insert(listing->metadata, g_steal_pointer(&plain_key),
                                g_steal_pointer(&plain_value));
    }
    return valid || fail(error, STATUS_INVALID, "metadata must be escaped pairs: key=value&...");
}

/* Given as a list with commas, or several times. */
static bool read_states(Listing *listing, GError **error)
{
    g_autoptr(GStrvBuilder) states = g_strv_builder_new();
    const GPtrArray *parameters = listing->page.call->query->parameters;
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
    listing->states = g_strv_builder_end(states);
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
    Listing *listing = data;
    if (sandbox->state == STATE_CREATING || !has_metadata(sandbox, listing->metadata) ||
        (*listing->states &&
         !g_strv_contains((const char **)listing->states, e2b_state(sandbox))) ||
        (listing->template && !g_str_equal(listing->template, sandbox->template) &&
         !g_str_equal(listing->template, sandbox->alias)))
        return true;

    return page_add(&listing->page, sandbox->created_ms, sandbox->execution.sandbox,
                    e2b_describe_listed(sandbox));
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
    g_auto(Listing) listing = {.template = query_get(call->query, "template")};
    SandboxQuery query = {call->tenant};
    unsigned ascending = 0;
    if (!page_begin(&listing.page, call, error) || !read_metadata(&listing, error) ||
        !read_states(&listing, error) ||
        !api_query_word(call, "order", orders, &ascending, error) ||
        !read_start(call, &query, error))
        return false;
    query.oldest_first = ascending;
    query.after = listing.page.after;
    return store_list(&query, add_to_page, &listing, error);
}

/* The older call has no pages, and shows only what runs, which the nodes bound. */
static bool list_running(ApiCall *call, GError **error)
{
    g_auto(Listing) listing = {{call, INT64_MAX}, .states = g_strsplit("running", ",", -1)};
    call->response = json_array();
    return read_metadata(&listing, error) &&
           store_list(&(SandboxQuery){call->tenant}, add_to_page, &listing, error);
}

const Endpoint e2b_list_endpoints[] = {
    {"GET", "/v2/sandboxes", list, 200, WAITS_ON_DATABASE},
    {"GET", "/sandboxes", list_running, 200, WAITS_ON_DATABASE},
    {0},
};
