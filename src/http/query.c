#include "http/query.h"

#include "base/error.h"

static bool add_decoded(Query *query, const char *text, GError **error)
{
    char *decoded = g_uri_unescape_string(text, NULL);
    if (!decoded)
        return fail(error, STATUS_INVALID, "the query has a broken percent escape or a NUL");
    g_ptr_array_add(query->parameters, decoded);
    return true;
}

Query *query_parse(const char *target, GError **error)
{
    size_t path_size = strcspn(target, "?");
    g_autoptr(Query) query = g_new(Query, 1);
    *query = (Query){g_strndup(target, path_size), g_ptr_array_new_with_free_func(g_free)};
    if (!target[path_size])
        return g_steal_pointer(&query);

    g_autofree char *text = g_strdelimit(g_strdup(target + path_size + 1), "+", ' ');
    for (char *rest = text; rest;) {
        char *value = strsep(&rest, "&");
        if (!*value)
            continue;
        const char *name = strsep(&value, "=");
        if (!add_decoded(query, name, error) || !add_decoded(query, value ? value : "", error))
            return NULL;
    }
    return g_steal_pointer(&query);
}

void query_free(Query *query)
{
    if (!query)
        return;
    g_free(query->path);
    g_ptr_array_unref(query->parameters);
    g_free(query);
}

const char *query_get(const Query *query, const char *name)
{
    for (unsigned i = 0; i < query->parameters->len; i += 2)
        if (g_str_equal(query->parameters->pdata[i], name))
            return query->parameters->pdata[i + 1];
    return NULL;
}
