/* A head that a proxy writes afresh from one that it received. */
#pragma once

#include "http/http.h"

typedef struct {
    HttpHead head;
    GArray *headers;
    GPtrArray *texts;
} HttpDraft;

/* Starts with all of `original` but its headers, and borrows from it. */
HttpDraft http_draft_new(const HttpHead *original);
void http_draft_clear(HttpDraft *draft);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpDraft, http_draft_clear)

/* These borrow `name` and `value`. To set is to remove all of that name first. */
void http_draft_add(HttpDraft *draft, const char *name, const char *value);
void http_draft_set(HttpDraft *draft, const char *name, const char *value);
void http_draft_remove(HttpDraft *draft, const char *name);

/* Takes `text` and returns it. It lasts as long as the draft, and is then wiped. */
const char *http_draft_keep(HttpDraft *draft, char *text);
