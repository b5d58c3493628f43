#include "cli/template/context.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "cli/template/dockerfile.h"

typedef struct {
    GRegex *pattern;
    bool exception;
} Rule;

struct Context {
    char *folder;  /* with no link in it, and a slash at its end */
    GArray *rules; /* the last that matches decides */
    bool has_exceptions;
};

/* With no slash at either end, and no "." or "..". */
static char *tidy_path(const char *path)
{
    g_autofree char *rooted = g_strconcat("/./", path, NULL);
    g_autofree char *tidy = g_canonicalize_filename(rooted, NULL);
    return g_strdup(tidy + 1);
}

/* What matches a folder matches all that lies in it. */
static GRegex *compile_pattern(const char *glob)
{
    g_autoptr(GString) pattern = g_string_new("^");
    for (const char *at = glob; *at; at++) {
        if (g_str_has_prefix(at, "**")) {
            bool folders = at[2] == '/';
            g_string_append(pattern, folders ? "(.*/)?" : ".*");
            at += 1 + folders;
        } else if (*at == '*' || *at == '?') {
            g_string_append(pattern, *at == '*' ? "[^/]*" : "[^/]");
        } else if (*at == '[') {
            size_t length = strcspn(at, "]");
            g_string_append_len(pattern, at, (gssize)length + (at[length] == ']'));
            at += length - !at[length];
        } else {
            at += *at == '\\' && at[1];
            g_string_append_printf(pattern, "\\x%02x", (unsigned char)*at);
        }
    }
    g_string_append(pattern, "(/|\\z)");
    return g_regex_new(pattern->str, G_REGEX_RAW | G_REGEX_DOTALL, 0, NULL);
}

static bool read_rules(Context *context, const char *path, GError **error)
{
    g_autofree char *contents = NULL;
    size_t size;
    if (!g_file_get_contents(path, &contents, &size, error))
        return false;
    g_auto(GStrv) lines = text_file_lines(BYTES(contents, size), error);
    if (!lines)
        return fail_context(error, "%s", path);
    for (unsigned i = 0; lines[i]; i++) {
        if (*lines[i] == '#' || !*g_strstrip(lines[i]))
            continue;
        bool exception = *lines[i] == '!';
        g_autofree char *glob = tidy_path(g_strchug(lines[i] + exception));
        Rule rule = {compile_pattern(glob), exception};
        if (!rule.pattern)
            return fail(error, STATUS_INVALID, "%s: line %u is no valid pattern", path, i + 1);
        g_array_append_val(context->rules, rule);
        context->has_exceptions |= exception;
    }
    return true;
}

static bool is_ignored(const Context *context, const char *path)
{
    const char *relative = path + strlen(context->folder);
    for (unsigned i = context->rules->len; *relative && i-- > 0;) {
        const Rule *rule = &g_array_index(context->rules, Rule, i);
        if (g_regex_match(rule->pattern, relative, 0, NULL))
            return !rule->exception;
    }
    return false;
}

static void rule_clear(void *rule)
{
    g_regex_unref(((Rule *)rule)->pattern);
}

Context *context_open(const char *folder, const char *ignore_file, GError **error)
{
    g_autofree char *real = realpath(folder, NULL);
    if (!real) {
        fail_errno(error, "cannot open %s", folder);
        return NULL;
    }
    g_autoptr(Context) context = g_new(Context, 1);
    *context =
        (Context){g_build_filename(real, "/", NULL), g_array_new(FALSE, FALSE, sizeof(Rule))};
    g_array_set_clear_func(context->rules, rule_clear);
    return !ignore_file || read_rules(context, ignore_file, error) ? g_steal_pointer(&context)
                                                                   : NULL;
}

void context_free(Context *context)
{
    g_free(context->folder);
    g_array_unref(context->rules);
    g_free(context);
}

static void file_free(void *data)
{
    ContextFile *file = data;
    g_free(file->path);
    g_free(file->name);
    g_free(file);
}

GPtrArray *context_files_new(void)
{
    return g_ptr_array_new_with_free_func(file_free);
}

void context_files_add(GPtrArray *files, const ContextFile *file)
{
    ContextFile copy = {g_strdup(file->path), g_strdup(file->name), file->named};
    g_ptr_array_add(files, g_memdup2(&copy, sizeof copy));
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static GPtrArray *list_folder(const char *path, GError **error)
{
    g_autoptr(GDir) listing = g_dir_open(path, 0, error);
    if (!listing)
        return NULL;
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    for (const char *name; (name = g_dir_read_name(listing));)
        g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, compare_names);
    return names;
}

/* What a folder holds goes on top of `pending`, the first last. */
static bool add_file(const Context *context, const ContextFile *top, GPtrArray *files,
                     GPtrArray *pending, GError **error)
{
    struct stat status;
    if (lstat(top->path, &status) < 0)
        return fail_errno(error, "cannot read %s", top->path);
    bool ignored = is_ignored(context, top->path);
    if (!ignored && !S_ISSOCK(status.st_mode))
        context_files_add(files, top);
    if (!S_ISDIR(status.st_mode) || (ignored && !context->has_exceptions))
        return true;

    g_autoptr(GPtrArray) names = list_folder(top->path, error);
    for (unsigned i = names ? names->len : 0; i-- > 0;) {
        g_autofree char *path = g_build_filename(top->path, names->pdata[i], NULL);
        g_autofree char *name = g_build_filename(top->name, names->pdata[i], NULL);
        context_files_add(pending, &(ContextFile){path, name});
    }
    return names != NULL;
}

static bool add_tree(const Context *context, const ContextFile *top, GPtrArray *files,
                     GError **error)
{
    g_autoptr(GPtrArray) pending = context_files_new();
    context_files_add(pending, top);
    bool done = true;
    while (done && pending->len > 0) {
        ContextFile *file = g_ptr_array_steal_index(pending, pending->len - 1);
        done = add_file(context, file, files, pending, error);
        file_free(file);
    }
    return done;
}

/* A source that is a link stands for what it leads to. */
static bool add_source(const Context *context, const char *path, GPtrArray *files, GError **error)
{
    g_autofree char *real = realpath(path, NULL);
    if (!real)
        return true;
    bool folder = g_file_test(real, G_FILE_TEST_IS_DIR);
    g_autofree char *target = g_build_filename(real, folder ? "/" : NULL, NULL);
    if (!g_str_has_prefix(target, context->folder))
        return is_ignored(context, path) ||
               fail(error, STATUS_INVALID, "%s leads out of the context", path);
    if (!g_str_equal(real, path) && is_ignored(context, path))
        return true;
    g_autofree char *name = folder ? g_strdup("") : g_path_get_basename(path);
    bool whole = g_str_equal(target, context->folder);
    return add_tree(context, &(ContextFile){whole ? target : real, name, true}, files, error);
}

/* Replaces each of `paths` with what matches `pattern` within it. */
static bool descend(GPtrArray *paths, const char *pattern, GError **error)
{
    unsigned count = paths->len;
    for (unsigned i = 0; i < count; i++) {
        const char *path = paths->pdata[i];
        if (!g_file_test(path, G_FILE_TEST_IS_DIR))
            continue;
        g_autoptr(GPtrArray) names = list_folder(path, error);
        if (!names)
            return false;
        for (unsigned j = 0; j < names->len; j++)
            if (fnmatch(pattern, names->pdata[j], 0) == 0)
                g_ptr_array_add(paths, g_build_filename(path, names->pdata[j], NULL));
    }
    g_ptr_array_remove_range(paths, 0, count);
    return true;
}

bool context_select(const Context *context, const char *source, GPtrArray *files, GError **error)
{
    g_autofree char *relative = tidy_path(source);
    g_auto(GStrv) parts = g_strsplit(relative, "/", 0);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(paths, g_strdup(context->folder));
    for (char **part = parts; *part; part++)
        if (!descend(paths, *part, error))
            return false;
    unsigned before = files->len;
    for (unsigned i = 0; i < paths->len; i++)
        if (!add_source(context, paths->pdata[i], files, error))
            return false;
    return files->len > before ||
           fail(error, STATUS_INVALID, "nothing in %s matches \"%s\"%s", context->folder, source,
                context->rules->len > 0 ? ", or .dockerignore leaves it out" : "");
}
