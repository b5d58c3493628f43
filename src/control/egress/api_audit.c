/* Reads the audit log: a tenant's, and on the admin socket everybody's. */
#include "base/error.h"
#include "control/e2b/page.h"
#include "control/egress/audit.h"

static bool add_record(const AuditRecord *record, void *page)
{
    return page_add(page, record->entry.time_ms, record->id, audit_describe(record));
}

static bool check_type(const char *type, GError **error)
{
    size_t length = type ? strlen(type) : 0;
    for (const char *const *known = audit_types; type && *known; known++)
        if (g_str_has_prefix(*known, type) && (!(*known)[length] || (*known)[length] == '.'))
            return true;
    return json_find_word("type", type, audit_types, &(uint32_t){0}, error);
}

static bool read_query(const ApiCall *call, AuditQuery *query, GError **error)
{
    static const char *const known[] = {"tenant", "sandbox",    "type",      "allowed",
                                        "host",   "credential", "since",     "before",
                                        "order",  "limit",      "nextToken", NULL};
    static const char *const flags[] = {"false", "true", NULL};
    static const char *const orders[] = {"desc", "asc", NULL};
    const Query *given = call->query;
    unsigned allowed = G_N_ELEMENTS(flags), ascending = query->oldest_first;
    /* A misspelt filter would look like a match of everything. */
    if (!api_only_parameters(call, *call->tenant ? known + 1 : known, error) ||
        !api_query_word(call, "allowed", flags, &allowed, error) ||
        !api_query_word(call, "order", orders, &ascending, error) ||
        !json_parse_time("since", query_get(given, "since"), &query->since_ms, error) ||
        !json_parse_time("before", query_get(given, "before"), &query->before_ms, error))
        return false;
    query->tenant = *call->tenant ? call->tenant : query_get(given, "tenant");
    query->sandbox = query_get(given, "sandbox");
    query->type = query_get(given, "type");
    query->host = query_get(given, "host");
    query->credential = query_get(given, "credential");
    query->only_denied = allowed == 0;
    query->only_allowed = allowed == 1;
    query->oldest_first = ascending;
    return check_type(query->type, error);
}

static bool list(ApiCall *call, GError **error)
{
    g_auto(Page) page;
    if (!page_begin(&page, call, error))
        return false;
    AuditQuery query = {.oldest_first = call->all_pages, .after = page.after};
    return read_query(call, &query, error) && audit_list(&query, add_record, &page, error);
}

static bool export(ApiCall *call, GError **error)
{
    call->all_pages = true;
    return list(call, error);
}

const Endpoint audit_endpoints[] = {
    {"GET", "/space/v1/audit", list, 200, WAITS_ON_DATABASE},
    {"GET", "/space/v1/audit/export", export, 200, WAITS_ON_DATABASE},
    {0},
};
