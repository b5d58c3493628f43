#include "base/error.h"
#include "base/word.h"
#include "cli/say.h"
#include "cli/template/translation.h"

#define PLATFORM "linux/amd64"

typedef struct {
    unsigned first, end; /* of its instructions, from its FROM on */
    const char *name;
} Stage;

json_t *translation_add_step(Translation *translation, const char *type, json_t *arguments)
{
    const Instruction *at = translation->at;
    json_t *step = json_pack("{s:s, s:o}", "type", type, "args", arguments);
    /* A variable's value may be a secret, so those steps get the server's label, which has none. */
    bool variables = g_str_equal(type, "ENV") || g_str_equal(type, "ARG");
    if (!variables)
        json_object_set_new(step, "label",
                            json_sprintf("line %u: %s %s", at->line, at->keyword, at->text));
    json_array_append_new(translation->steps, step);
    return step;
}

char *translation_expand(const Translation *translation, const char *word, GError **error)
{
    /* The first of a name counts, and ENV beats ARG. */
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)translation->environment);
    g_strv_builder_addv(builder, (const char **)translation->arguments);
    g_auto(GStrv) variables = g_strv_builder_end(builder);
    return word_expand(word, (WordSyntax){translation->escape, true}, variables, error);
}

const char *translation_flag(const Translation *translation, const char *name)
{
    const char *value = g_environ_getenv(translation->at->flags, name);
    return value ? value : "";
}

/* A word that expands to exactly `text`. */
static char *quote(const char *text)
{
    g_autoptr(GString) inner = g_string_new(text);
    g_string_replace(inner, "'", "'\"'\"'", 0);
    return g_strconcat("'", inner->str, "'", NULL);
}

static bool set_variable(const Translation *translation, char ***variables, const char *name,
                         const char *word, json_t *pairs, GError **error)
{
    if (!*name)
        return fail(error, STATUS_INVALID, "a variable has no name");
    /* What fails here for want of one of the image's variables may work on the server. */
    g_autofree char *value = translation_expand(translation, word, NULL);
    *variables = g_environ_setenv(*variables, name, value ? value : "", TRUE);
    json_array_append_new(pairs, json_string(name));
    json_array_append_new(pairs, json_string(word));
    return true;
}

static bool translate_env(Translation *translation, GError **error)
{
    const Instruction *at = translation->at;
    json_t *pairs = json_array();
    translation_add_step(translation, "ENV", pairs);
    g_auto(GStrv) changed = g_strdupv(translation->environment);
    if (!strchr(*at->words, '=') && at->words[1] && !at->json) {
        const char *rest = at->text + strlen(*at->words);
        set_variable(translation, &changed, *at->words, rest + strspn(rest, " \t"), pairs, NULL);
    } else {
        for (char **word = at->words; *word; word++) {
            g_auto(GStrv) parts = g_strsplit(*word, "=", 2);
            if (!parts[0] || !parts[1])
                return fail(error, STATUS_INVALID, "\"%s\" is not of the form NAME=value", *word);
            g_autofree char *name = translation_expand(translation, parts[0], error);
            if (!name || !set_variable(translation, &changed, name, parts[1], pairs, error))
                return false;
        }
    }
    g_strfreev(translation->environment);
    translation->environment = g_steal_pointer(&changed);
    return true;
}

static bool translate_arg(Translation *translation, GError **error)
{
    for (char **word = translation->at->words; *word; word++) {
        g_autofree char *name = g_strndup(*word, strcspn(*word, "="));
        const char *preset = strchr(*word, '=');
        const char *given = g_environ_getenv(translation->options->arguments, name);
        if (!given && !preset)
            given = g_environ_getenv(translation->globals, name);
        if (!given && !preset)
            continue;
        g_autofree char *value = given ? quote(given) : g_strdup(preset + 1);
        json_t *pairs = json_array();
        translation_add_step(translation, "ARG", pairs);
        if (!set_variable(translation, &translation->arguments, name, value, pairs, error))
            return false;
    }
    return true;
}

/* WORKDIR and USER. */
static bool translate_setting(Translation *translation, GError **error)
{
    translation_add_step(translation, translation->at->keyword,
                         json_pack("[s]", translation->at->text));
    return true;
}

static bool skip(Translation *translation, GError **error)
{
    say("line %u: %s has no effect on a template", translation->at->line, translation->at->keyword);
    return true;
}

static bool refuse(Translation *translation, GError **error)
{
    return fail(error, STATUS_UNSUPPORTED, "%s is not supported", translation->at->keyword);
}

static const struct {
    const char *keyword;
    bool (*translate)(Translation *translation, GError **error);
    const char *flags[6];
} kinds[] = {
    {"ADD", translate_copy, {"chown", "chmod", "link"}},
    {"ARG", translate_arg},
    {"CMD", translate_command},
    {"COPY", translate_copy, {"chown", "chmod", "link", "from"}},
    {"ENTRYPOINT", translate_command},
    {"ENV", translate_env},
    {"EXPOSE", skip},
    {"FROM", NULL, {"platform"}},
    {"HEALTHCHECK",
     translate_health_check,
     {"interval", "timeout", "retries", "start-period", "start-interval"}},
    {"LABEL", skip},
    {"MAINTAINER", skip},
    {"ONBUILD", refuse},
    {"RUN", translate_run, {"mount"}},
    {"SHELL", translate_shell},
    {"STOPSIGNAL", skip},
    {"USER", translate_setting},
    {"VOLUME", skip},
    {"WORKDIR", translate_setting},
};

static bool translate_instruction(Translation *translation, GError **error)
{
    const Instruction *at = translation->at;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        if (!g_str_equal(kinds[i].keyword, at->keyword))
            continue;
        for (char **flag = at->flags; *flag; flag++) {
            g_autofree char *name = g_strndup(*flag, strcspn(*flag, "="));
            if (!g_strv_contains(kinds[i].flags, name))
                return fail(error, STATUS_UNSUPPORTED, "%s --%s is not supported", at->keyword,
                            name);
        }
        if (!*at->words && kinds[i].translate != translate_command)
            return fail(error, STATUS_INVALID, "%s needs an argument", at->keyword);
        return !kinds[i].translate || kinds[i].translate(translation, error);
    }
    return fail(error, STATUS_INVALID, "%.40s is no instruction", at->keyword);
}

static bool translate_range(Translation *translation, const Dockerfile *file, unsigned first,
                            unsigned end, GError **error)
{
    for (unsigned i = first; i < end; i++) {
        translation->at = file->instructions->pdata[i];
        if (!translate_instruction(translation, error))
            return fail_context(error, "line %u", translation->at->line);
    }
    return true;
}

static bool find_stages(const Dockerfile *file, GArray *stages, GError **error)
{
    for (unsigned i = 0; i < file->instructions->len; i++) {
        const Instruction *at = file->instructions->pdata[i];
        unsigned count = g_strv_length(at->words);
        if (g_str_equal(at->keyword, "FROM")) {
            if (count != 1 && (count != 3 || g_ascii_strcasecmp(at->words[1], "as") != 0))
                return fail(error, STATUS_INVALID, "line %u: write FROM IMAGE [AS NAME]", at->line);
            g_array_append_vals(stages, &(Stage){i, .name = count == 3 ? at->words[2] : ""}, 1);
        } else if (stages->len == 0 && !g_str_equal(at->keyword, "ARG")) {
            return fail(error, STATUS_INVALID, "line %u: only ARG may come before FROM, not %.40s",
                        at->line, at->keyword);
        }
        if (stages->len > 0)
            g_array_index(stages, Stage, stages->len - 1).end = i + 1;
    }
    return stages->len > 0 || fail(error, STATUS_INVALID, "it has no FROM");
}

/* Among the stages before `end`. */
static const Stage *find_stage(const GArray *stages, const Stage *end, const char *name)
{
    for (const Stage *stage = (const Stage *)stages->data; stage < end; stage++)
        if (*name && g_ascii_strcasecmp(stage->name, name) == 0)
            return stage;
    return NULL;
}

/* The image or stage that the present FROM names. */
static char *read_origin(const Translation *translation, GError **error)
{
    WordSyntax syntax = {translation->escape, true};
    g_autofree char *image =
        word_expand(*translation->at->words, syntax, translation->globals, error);
    g_autofree char *platform = image ? word_expand(translation_flag(translation, "platform"),
                                                    syntax, translation->globals, error)
                                      : NULL;
    bool valid =
        platform &&
        (!*platform || g_str_has_prefix(platform, PLATFORM) ||
         fail(error, STATUS_UNSUPPORTED, "sandboxes are " PLATFORM ", not %s", platform)) &&
        (*image || fail(error, STATUS_INVALID, "the image's name is empty"));
    return valid ? g_steal_pointer(&image) : NULL;
}

/* A stage that starts from another is that one's steps and then its own. */
static bool translate_stage(Translation *translation, const Dockerfile *file, const GArray *stages,
                            const Stage *stage, json_t *recipe, GError **error)
{
    g_autoptr(GSList) chain = NULL;
    while (stage) {
        chain = g_slist_prepend(chain, (Stage *)stage);
        translation->at = file->instructions->pdata[stage->first];
        g_autofree char *origin = read_origin(translation, error);
        if (!origin)
            return fail_context(error, "line %u", translation->at->line);
        json_object_set_new(recipe, "fromImage", json_string(origin));
        stage = find_stage(stages, stage, origin);
    }
    for (const GSList *link = chain; link; link = link->next) {
        stage = link->data;
        if (!translate_range(translation, file, stage->first, stage->end, error))
            return false;
    }
    return true;
}

static bool read_globals(Translation *translation, const Dockerfile *file, unsigned count,
                         GError **error)
{
    static const char *const preset[] = {"TARGETPLATFORM=" PLATFORM,
                                         "TARGETOS=linux",
                                         "TARGETARCH=amd64",
                                         "BUILDPLATFORM=" PLATFORM,
                                         "BUILDOS=linux",
                                         "BUILDARCH=amd64",
                                         NULL};
    translation->arguments = g_strdupv((char **)preset);
    if (!translate_range(translation, file, 0, count, error))
        return false;
    translation->globals = translation->arguments;
    translation->arguments = g_new0(char *, 1);
    json_array_clear(translation->steps);
    return true;
}

/* Docker takes proxies with no ARG. Any other argument that none declares is likely a slip. */
static void pass_undeclared(Translation *translation, const Dockerfile *file)
{
    for (char **given = translation->options->arguments; given && *given; given++) {
        g_auto(GStrv) parts = g_strsplit(*given, "=", 2);
        bool declared = false;
        for (unsigned i = 0; i < file->instructions->len; i++) {
            const Instruction *at = file->instructions->pdata[i];
            declared |= g_str_equal(at->keyword, "ARG") &&
                        (g_strv_contains((const char **)at->words, parts[0]) ||
                         g_environ_getenv(at->words, parts[0]));
        }
        g_autofree char *value = quote(parts[1]);
        if (g_regex_match_simple("^(https?|ftp|no|all)_proxy$", parts[0], G_REGEX_CASELESS, 0))
            translation_add_step(translation, "ARG", json_pack("[s, s]", parts[0], value));
        else if (!declared)
            say("warning: no ARG takes the build argument %s", parts[0]);
    }
}

static void translation_clear(Translation *translation)
{
    g_strfreev(translation->globals);
    g_strfreev(translation->arguments);
    g_strfreev(translation->environment);
    json_decref(translation->shell);
    json_decref(translation->entrypoint);
    json_decref(translation->command);
    json_decref(translation->health_check);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Translation, translation_clear)

bool translate_dockerfile(const Dockerfile *file, const TranslateOptions *options, json_t *recipe,
                          GPtrArray *packs, GError **error)
{
    g_auto(Translation) translation = {options,
                                       file->escape,
                                       json_array(),
                                       packs,
                                       .environment = g_new0(char *, 1),
                                       .shell = json_pack("[s, s]", "/bin/sh", "-c")};
    json_object_set_new(recipe, "steps", translation.steps);
    json_object_set_new(recipe, "dockerfileEscape", json_stringn(&file->escape, 1));
    g_autoptr(GArray) stages = g_array_new(FALSE, FALSE, sizeof(Stage));
    if (!find_stages(file, stages, error) ||
        !read_globals(&translation, file, g_array_index(stages, Stage, 0).first, error))
        return false;

    const Stage *end = (const Stage *)stages->data + stages->len;
    const Stage *target = options->target ? find_stage(stages, end, options->target) : end - 1;
    if (!target)
        return fail(error, STATUS_INVALID, "it has no stage %s", options->target);
    pass_undeclared(&translation, file);
    if (!translate_stage(&translation, file, stages, target, recipe, error))
        return false;
    translate_services(&translation, recipe);
    return true;
}
