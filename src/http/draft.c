#include "http/draft.h"

#include "base/sealed.h"

static void show_headers(HttpDraft *draft)
{
    draft->head.headers = (const HttpHeader *)draft->headers->data;
    draft->head.header_count = draft->headers->len;
}

HttpDraft http_draft_new(const HttpHead *original)
{
    HttpDraft draft = {*original, g_array_new(false, false, sizeof(HttpHeader)),
                       g_ptr_array_new_with_free_func((GDestroyNotify)secret_text_free)};
    show_headers(&draft);
    return draft;
}

void http_draft_clear(HttpDraft *draft)
{
    g_array_unref(draft->headers);
    g_ptr_array_unref(draft->texts);
}

void http_draft_add(HttpDraft *draft, const char *name, const char *value)
{
    g_array_append_vals(draft->headers, &(HttpHeader){name, value}, 1);
    show_headers(draft);
}

void http_draft_set(HttpDraft *draft, const char *name, const char *value)
{
    http_draft_remove(draft, name);
    http_draft_add(draft, name, value);
}

void http_draft_remove(HttpDraft *draft, const char *name)
{
    for (unsigned i = draft->headers->len; i-- > 0;)
        if (g_ascii_strcasecmp(g_array_index(draft->headers, HttpHeader, i).name, name) == 0)
            g_array_remove_index(draft->headers, i);
    show_headers(draft);
}

const char *http_draft_keep(HttpDraft *draft, char *text)
{
    g_ptr_array_add(draft->texts, text);
    return text;
}
