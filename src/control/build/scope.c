#include "control/build/scope.h"

#include "base/error.h"
#include "base/word.h"

#define MAX_ENVIRONMENT_SIZE (512 * KIB)

static char **set_all(char **variables, TextList list)
{
    TEXT_LIST_FOREACH (variable, list) {
        size_t length = strcspn(variable, "=");
        g_autofree char *name = g_strndup(variable, length);
        if (length > 0 && variable[length])
            variables = g_environ_setenv(variables, name, variable + length + 1, TRUE);
    }
    return variables;
}

void scope_init(Scope *scope, char escape, const char *user, const char *directory,
                TextList environment)
{
    *scope = (Scope){escape, g_strdup(user), g_strdup(directory),
                     set_all(g_new0(char *, 1), environment), g_new0(char *, 1)};
}

void scope_clear(Scope *scope)
{
    g_free(scope->user);
    g_free(scope->directory);
    g_strfreev(scope->environment);
    g_strfreev(scope->arguments);
}

const char *scope_user(const Scope *scope)
{
    return *scope->user ? scope->user : scope->escape ? "root" : DEFAULT_USER;
}

/* Where a home is by custom, and where a build puts those that it makes. */
static char *home_of(const char *user)
{
    g_autofree char *name = g_strndup(user, strcspn(user, ":"));
    return g_str_equal(name, "root") || g_str_equal(name, "0") ? g_strdup("/root")
                                                               : g_strconcat("/home/", name, NULL);
}

TextList scope_environment(const Scope *scope, bool for_step, Buffer *list)
{
    /* Of two with one name the later wins, and as in Docker that is ENV's. */
    for (char **variable = scope->arguments; for_step && *variable; variable++)
        text_list_add(list, *variable);
    for (char **variable = scope->environment; *variable; variable++)
        text_list_add(list, *variable);
    return text_list_of(list);
}

/* What a word can refer to. */
static char **visible_variables(const Scope *scope)
{
    auto_buffer Buffer list = {0};
    g_autofree char *home = home_of(scope_user(scope));
    char **variables = set_all(NULL, scope_environment(scope, true, &list));
    variables = g_environ_setenv(variables, "PATH", GUEST_DEFAULT_PATH, FALSE);
    return scope->escape ? variables : g_environ_setenv(variables, "HOME", home, FALSE);
}

static char *expand(const Scope *scope, char **variables, const char *word, GError **error)
{
    WordSyntax syntax = scope->escape ? (WordSyntax){scope->escape, true} : (WordSyntax){'\\'};
    return word_expand(word, syntax, variables, error);
}

char *scope_expand(const Scope *scope, const char *word, GError **error)
{
    g_auto(GStrv) variables = visible_variables(scope);
    return expand(scope, variables, word, error);
}

char *scope_locate(const Scope *scope, const char *word, GError **error)
{
    g_autofree char *path = scope_expand(scope, word, error);
    if (!path)
        return NULL;
    g_autofree char *home = home_of(scope_user(scope));
    bool at_home = !scope->escape && *path == '~' && (!path[1] || path[1] == '/');
    if (at_home)
        *path = '.';
    const char *start = *scope->directory && !at_home ? scope->directory
                        : scope->escape               ? "/"
                                                      : home;
    g_autofree char *folder = g_canonicalize_filename(start, "/");
    g_autofree char *whole = g_canonicalize_filename(path, folder);
    bool slash = g_regex_match_simple("(^|/)\\.{0,2}$", path, 0, 0);
    return g_strconcat(whole, slash && whole[1] ? "/" : NULL, NULL);
}

/* No value sees another of the same step. */
static bool set_variables(Scope *scope, char ***variables, const Step *step, GError **error)
{
    g_auto(GStrv) visible = visible_variables(scope);
    g_auto(GStrv) changed = g_strdupv(*variables);
    for (const char **pair = step->arguments; *pair; pair += 2) {
        g_autofree char *value = expand(scope, visible, pair[1], error);
        if (!value)
            return fail_context(error, "%s", pair[0]);
        changed = g_environ_setenv(changed, pair[0], value, TRUE);
        if (g_strv_length(changed) > SCOPE_MAX_VARIABLES)
            return fail(error, STATUS_TOO_LARGE, "there are more than %d variables",
                        SCOPE_MAX_VARIABLES);
        g_autofree char *all = g_strjoinv("", changed);
        if (strlen(all) > MAX_ENVIRONMENT_SIZE)
            return fail(error, STATUS_TOO_LARGE, "the variables add up to more than 512 KiB");
    }
    g_strfreev(*variables);
    *variables = g_steal_pointer(&changed);
    return true;
}

static bool replace(char **text, char *value)
{
    if (value) {
        g_free(*text);
        *text = value;
    }
    return value != NULL;
}

bool scope_apply(Scope *scope, const Step *step, GError **error)
{
    switch (step->kind) {
    case STEP_ENV:
        return set_variables(scope, &scope->environment, step, error);
    case STEP_ARG:
        return set_variables(scope, &scope->arguments, step, error);
    case STEP_USER:
        return replace(&scope->user, scope_expand(scope, *step->arguments, error));
    case STEP_WORKDIR:
        return replace(&scope->directory, scope_locate(scope, *step->arguments, error)) &&
               replace(&scope->directory, g_canonicalize_filename(scope->directory, NULL));
    default:
        return true;
    }
}

void request_memory_clear(RequestMemory *memory)
{
    buffer_clear(&memory->arguments);
    buffer_clear(&memory->environment);
}

GuestStart scope_request(const Scope *scope, const char *const *words, bool for_step,
                         RequestMemory *memory)
{
    while (*words)
        text_list_add(&memory->arguments, *words++);
    return (GuestStart){
        .arguments = text_list_of(&memory->arguments),
        .environment = scope_environment(scope, for_step, &memory->environment),
        .user = scope_user(scope),
        .directory = *scope->directory || !scope->escape ? scope->directory : "/",
    };
}
