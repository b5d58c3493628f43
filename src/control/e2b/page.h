/* One page of a listing, as E2B pages them: `limit` and `nextToken` in, X-Next-Token out. */
#pragma once

#include "control/api_call.h"
#include "control/store.h"

typedef struct {
    ApiCall *call;
    int64_t limit;
    Cursor after;
    char *last; /* the token of the last item */
} Page;

/* Reads the query, and makes the response an empty array. */
bool page_begin(Page *page, ApiCall *call, GError **error);
/* Takes the item. Returns false if it belongs on the next page, which the response then names. */
bool page_add(Page *page, int64_t time, const char *id, json_t *item);
void page_clear(Page *page);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Page, page_clear)
