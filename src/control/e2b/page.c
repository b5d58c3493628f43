#include "control/e2b/page.h"

#include "base/error.h"

#define DEFAULT_PAGE_SIZE 100
#define MAX_PAGE_SIZE 1000

bool page_begin(Page *page, ApiCall *call, GError **error)
{
    *page = (Page){call, call->all_pages ? MAX_PAGE_SIZE : DEFAULT_PAGE_SIZE};
    call->response = json_array();
    if (!api_query_number(call, "limit", 1, MAX_PAGE_SIZE, &page->limit, error))
        return false;
    const char *token = call->page_token ? call->page_token : query_get(call->query, "nextToken");
    if (!token || !*token)
        return true;
    char *rest;
    page->after.time = g_ascii_strtoll(token, &rest, 10);
    page->after.id = rest + 1;
    return (*rest == '-' && name_is_valid(rest + 1)) ||
           fail(error, STATUS_INVALID, "nextToken is not one that a listing gave");
}

bool page_add(Page *page, int64_t time, const char *id, json_t *item)
{
    if ((int64_t)json_array_size(page->call->response) == page->limit) {
        json_decref(item);
        page->call->header_name = "x-next-token";
        page->call->header_value = g_steal_pointer(&page->last);
        return false;
    }
    json_array_append_new(page->call->response, item);
    g_free(page->last);
    page->last = g_strdup_printf("%" G_GINT64_FORMAT "-%s", time, id);
    return true;
}

void page_clear(Page *page)
{
    g_free(page->last);
}
