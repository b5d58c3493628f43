#include "control/build/recipe.h"

#include "base/error.h"

#define MAX_DESCRIPTION_CHARACTERS 200
#define HASH_LENGTH 64

static const char *const kind_names[] = {"RUN", "EXEC",    "COPY", "FILE", "ENV",
                                         "ARG", "WORKDIR", "USER", NULL};

static const struct {
    size_t least, most;
    const char *usage;
} kind_arguments[] = {
    [STEP_RUN] = {1, 2, "a command, and perhaps a user"},
    [STEP_EXEC] = {1, SIZE_MAX, "a program and its arguments"},
    [STEP_COPY] = {2, 4, "a source and a destination, and perhaps an owner and a mode"},
    [STEP_FILE] = {5, 5, "a name, a destination, an owner, a mode and the content"},
    [STEP_ENV] = {2, SIZE_MAX, "pairs of a name and a value"},
    [STEP_ARG] = {2, SIZE_MAX, "pairs of a name and a value"},
    [STEP_WORKDIR] = {1, 1, "one folder"},
    [STEP_USER] = {1, 1, "one user"},
};

bool upload_hash_check(const char *hash, GError **error)
{
    return (strlen(hash) == HASH_LENGTH && strspn(hash, "0123456789abcdef") == HASH_LENGTH) ||
           fail(error, STATUS_INVALID, "the hash of files must be %d lower-case hex digits",
                HASH_LENGTH);
}

const char *step_argument(const Step *step, size_t index)
{
    return index < g_strv_length((char **)step->arguments) ? step->arguments[index] : "";
}

bool step_needs_builder(const Recipe *recipe, const Step *step)
{
    /* E2B's USER makes the account, and Docker's does not. */
    return step->kind != STEP_ENV && step->kind != STEP_ARG &&
           (step->kind != STEP_USER || !recipe->escape);
}

char *step_describe(const Step *step)
{
    g_autoptr(GString) text = g_string_new(step->label ? step->label : kind_names[step->kind]);
    bool pairs = step->kind == STEP_ENV || step->kind == STEP_ARG;
    size_t shown = step->kind == STEP_COPY || step->kind == STEP_FILE ? 2
                   : step->kind == STEP_RUN                           ? 1
                                                                      : SIZE_MAX;
    /* A variable's value may be a secret. */
    for (size_t i = 0; !step->label && i < shown && step->arguments[i]; i += pairs ? 2 : 1)
        g_string_append_printf(text, " %s", step->arguments[i]);
    g_strdelimit(text->str, "\r\n\t", ' ');
    if (g_utf8_strlen(text->str, -1) <= MAX_DESCRIPTION_CHARACTERS)
        return g_strdup(text->str);
    *g_utf8_offset_to_pointer(text->str, MAX_DESCRIPTION_CHARACTERS) = '\0';
    return g_strconcat(text->str, "...", NULL);
}

static bool read_words(const json_t *array, const char *key, const char ***words, GError **error)
{
    *words = g_new0(const char *, json_array_size(array) + 1);
    for (size_t i = 0; i < json_array_size(array); i++) {
        (*words)[i] = json_string_value(json_array_get(array, i));
        if (!(*words)[i])
            return fail(error, STATUS_INVALID, "%s must hold only strings", key);
    }
    return true;
}

/* Text for a shell, or an array of words. */
static bool read_command(const json_t *object, const char *key, const char ***words, GError **error)
{
    const char *text = NULL;
    if (json_is_array(json_object_get(object, key)))
        return read_words(json_object_get(object, key), key, words, error);
    if (!json_member_text(object, key, &text, error))
        return false;
    if (text)
        *words = *text ? g_memdup2(LOGIN_SHELL(text), sizeof LOGIN_SHELL(text))
                       : g_new0(const char *, 1);
    return true;
}

static bool read_arguments(const json_t *array, Step *step, GError **error)
{
    size_t count = json_array_size(array);
    bool pairs = step->kind == STEP_ENV || step->kind == STEP_ARG;
    if (!read_words(array, "args", &step->arguments, error))
        return false;
    for (size_t i = 0; pairs && i < count; i += 2)
        if (!*step->arguments[i] || strchr(step->arguments[i], '='))
            return fail(error, STATUS_INVALID, "\"%s\" is no name for a variable",
                        step->arguments[i]);
    if (count < kind_arguments[step->kind].least || count > kind_arguments[step->kind].most ||
        (pairs && count % 2 != 0) || !*step_argument(step, 0))
        return fail(error, STATUS_INVALID, "%s takes %s", kind_names[step->kind],
                    kind_arguments[step->kind].usage);
    return true;
}

static bool read_step(const json_t *object, Step *step, GError **error)
{
    /* The last three tell the SDK how to pack its files, and it sends them along. */
    static const char *const known[] = {"type",        "args", "filesHash",       "force", "label",
                                        "forceUpload", "gzip", "resolveSymlinks", NULL};
    const char *given = "";
    json_t *arguments = NULL;
    if (!json_is_object(object))
        return fail(error, STATUS_INVALID, "it must be an object");
    if (!json_only_members(object, known, error) ||
        !json_member_text(object, "type", &given, error) ||
        !json_member_array(object, "args", &arguments, error) ||
        !json_member_text(object, "filesHash", &step->files_hash, error) ||
        !json_member_text(object, "label", &step->label, error) ||
        !json_member_flag(object, "force", &step->force, error))
        return false;
    g_autofree char *type = g_ascii_strup(given, -1);
    uint32_t kind = 0;
    if (!json_find_word("type", type, kind_names, &kind, error))
        return false;
    step->kind = kind;
    return read_arguments(arguments, step, error) &&
           (kind != STEP_COPY ||
            upload_hash_check(step->files_hash ? step->files_hash : "", error));
}

static bool read_steps(Recipe *recipe, GError **error)
{
    json_t *steps = NULL;
    if (!json_member_array(recipe->json, "steps", &steps, error))
        return false;
    if (json_array_size(steps) > RECIPE_MAX_STEPS)
        return fail(error, STATUS_INVALID, "a build has at most %d steps", RECIPE_MAX_STEPS);
    recipe->step_count = json_array_size(steps);
    recipe->steps = g_new0(Step, recipe->step_count);
    for (size_t i = 0; i < recipe->step_count; i++)
        if (!read_step(json_array_get(steps, i), &recipe->steps[i], error))
            return fail_context(error, "step %zu", i + 1);
    return true;
}

static bool read_login(Recipe *recipe, GError **error)
{
    json_t *registry = NULL;
    const char *type = "";
    if (!json_member_object(recipe->json, "fromImageRegistry", &registry, error) ||
        !json_member_text(registry, "type", &type, error))
        return false;
    if (!registry)
        return true;
    if (recipe->template || recipe->archive)
        return fail(error, STATUS_INVALID,
                    "a registry's login is only for an image from a registry");
    RegistryLogin *login = &recipe->login;
    const char *password = "password";
    if (g_str_equal(type, "gcp")) {
        /* Google's registries take a service account's key as this user's password. */
        login->user = "_json_key";
        password = "serviceAccountJson";
    } else if (!g_str_equal(type, "registry")) {
        return fail(error, STATUS_UNSUPPORTED, "the registry type \"%s\" is not supported%s", type,
                    g_str_equal(type, "aws") ? ": log in as the user AWS, with the password that "
                                               "`aws ecr get-login-password` prints"
                                             : "");
    }
    return json_member_text(registry, "username", &login->user, error) &&
           json_member_text(registry, password, &login->password, error) &&
           ((login->user && login->password) ||
            fail(error, STATUS_INVALID, "fromImageRegistry lacks its %s",
                 login->user ? password : "username"));
}

static bool read_origin(Recipe *recipe, GError **error)
{
    if (!json_member_text(recipe->json, "fromImage", &recipe->image, error) ||
        !json_member_text(recipe->json, "fromArchive", &recipe->archive, error) ||
        !json_member_text(recipe->json, "fromTemplate", &recipe->template, error))
        return false;
    if (!recipe->template == !(recipe->image || recipe->archive))
        return fail(error, STATUS_INVALID, "a build starts from either fromImage or fromTemplate");
    return (!recipe->archive || upload_hash_check(recipe->archive, error)) &&
           read_login(recipe, error);
}

Recipe *recipe_read(json_t *json, GError **error)
{
    static const char *const known[] = {"fromImage",
                                        "fromImageRegistry",
                                        "fromTemplate",
                                        "fromArchive",
                                        "steps",
                                        "force",
                                        "startCmd",
                                        "readyCmd",
                                        "bare",
                                        "dockerfileEscape",
                                        "afterEntrypoint",
                                        NULL};
    static const char *const escapes[] = {"\\", "`", NULL};
    g_autoptr(Recipe) recipe = g_new(Recipe, 1);
    *recipe = (Recipe){.json = json_incref(json)};
    uint32_t escape = G_N_ELEMENTS(escapes) - 1;
    if (!json_only_members(json, known, error) || !read_origin(recipe, error) ||
        !read_command(json, "startCmd", &recipe->start, error) ||
        !read_command(json, "readyCmd", &recipe->ready, error) ||
        !json_member_flag(json, "force", &recipe->force, error) ||
        !json_member_flag(json, "afterEntrypoint", &recipe->after_entrypoint, error) ||
        !json_member_flag(json, "bare", &recipe->bare, error) ||
        !json_member_word(json, "dockerfileEscape", escapes, &escape, error) ||
        !read_steps(recipe, error))
        return NULL;
    if (escapes[escape])
        recipe->escape = *escapes[escape];
    return g_steal_pointer(&recipe);
}

void recipe_use_entrypoint(Recipe *recipe, TextList entrypoint)
{
    if (!recipe->after_entrypoint || !recipe->start)
        return;
    GPtrArray *words = g_ptr_array_new();
    TEXT_LIST_FOREACH (word, entrypoint)
        g_ptr_array_add(words, (char *)word);
    for (const char **word = recipe->start; *word; word++)
        g_ptr_array_add(words, (char *)*word);
    g_ptr_array_add(words, NULL);
    g_free(recipe->start);
    recipe->start = (const char **)g_ptr_array_free(words, FALSE);
}

void recipe_free(Recipe *recipe)
{
    for (size_t i = 0; i < recipe->step_count; i++)
        g_free(recipe->steps[i].arguments);
    g_free(recipe->steps);
    g_free(recipe->start);
    g_free(recipe->ready);
    json_decref(recipe->json);
    g_free(recipe);
}
