/* A request's target, split into its path and its parameters. */
#pragma once

#include <glib.h>

typedef struct {
    char *path;            /* as sent: still percent-encoded */
    GPtrArray *parameters; /* name, value, name...; decoded, and not always UTF-8 */
} Query;

/* A '+' in a parameter is a space. Fails on a broken escape, and on one that gives a NUL. */
Query *query_parse(const char *target, GError **error);
void query_free(Query *query);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Query, query_free)

/* The first value, or NULL. A name without '=' has an empty value. */
const char *query_get(const Query *query, const char *name);
