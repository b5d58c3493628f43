/* The instructions that hold a command: RUN, SHELL, ENTRYPOINT, CMD and HEALTHCHECK. */
#include "base/error.h"
#include "cli/say.h"
#include "cli/template/translation.h"

/* Runs its argument, which starts with "#!", as a program. */
#define RUN_AS_PROGRAM                                                                   \
    "file=$(mktemp) && printf %s \"$1\" >\"$file\" && chmod +x \"$file\" && \"$file\"; " \
    "status=$?; rm -f \"$file\"; exit $status"

static json_t *array_of(char **words)
{
    json_t *array = json_array();
    while (*words)
        json_array_append_new(array, json_string(*words++));
    return array;
}

static json_t *in_shell(const Translation *translation, const char *text)
{
    json_t *words = json_copy(translation->shell);
    json_array_append_new(words, json_string(text));
    return words;
}

/* Either form. */
static json_t *words_of(const Translation *translation, const char *text)
{
    g_auto(GStrv) words = dockerfile_json_words(text);
    return words ? array_of(words) : in_shell(translation, text);
}

static json_t *words_with_heredocs(const Translation *translation)
{
    const Instruction *at = translation->at;
    const Heredoc *first = at->heredocs->pdata[0];
    if (!at->words[1] && g_str_has_prefix(first->content, "#!"))
        return json_pack("[s, s, s, s, s]", "/bin/sh", "-c", RUN_AS_PROGRAM, "sh", first->content);
    if (!at->words[1])
        return in_shell(translation, first->content);
    g_autoptr(GString) script = g_string_new(at->text);
    for (unsigned i = 0; i < at->heredocs->len; i++) {
        const Heredoc *heredoc = at->heredocs->pdata[i];
        g_string_append_printf(script, "\n%s%s", heredoc->content, heredoc->name);
    }
    return in_shell(translation, script->str);
}

bool translate_run(Translation *translation, GError **error)
{
    const Instruction *at = translation->at;
    for (char **flag = at->flags; *flag; flag++) {
        if (!g_regex_match_simple("[=,]type=(cache|tmpfs)(,|$)", *flag, 0, 0))
            return fail(error, STATUS_UNSUPPORTED, "RUN --%s is not supported", *flag);
        say("line %u: nothing is mounted for --%s, so its files stay in the template", at->line,
            *flag);
    }
    translation_add_step(translation, "EXEC",
                         at->heredocs->len > 0 ? words_with_heredocs(translation)
                                               : words_of(translation, at->text));
    return true;
}

static void replace(json_t **words, json_t *value)
{
    json_decref(*words);
    *words = value;
}

bool translate_shell(Translation *translation, GError **error)
{
    if (!translation->at->json)
        return fail(error, STATUS_INVALID, "SHELL takes a JSON array of strings");
    replace(&translation->shell, array_of(translation->at->words));
    return true;
}

bool translate_command(Translation *translation, GError **error)
{
    const Instruction *at = translation->at;
    replace(g_str_equal(at->keyword, "CMD") ? &translation->command : &translation->entrypoint,
            *at->text ? words_of(translation, at->text) : json_array());
    return true;
}

bool translate_health_check(Translation *translation, GError **error)
{
    const Instruction *at = translation->at;
    bool none = g_ascii_strcasecmp(at->text, "NONE") == 0;
    if (!none && (at->json || g_ascii_strcasecmp(*at->words, "CMD") != 0 || !at->words[1]))
        return fail(error, STATUS_INVALID, "write HEALTHCHECK CMD COMMAND, or HEALTHCHECK NONE");
    const char *command = at->text + strlen("CMD");
    replace(&translation->health_check,
            none ? NULL : words_of(translation, command + strspn(command, " \t")));
    return true;
}

void translate_services(const Translation *translation, json_t *recipe)
{
    if (!translation->entrypoint && !translation->command)
        return;
    json_t *words = json_array();
    json_array_extend(words, translation->entrypoint);
    json_array_extend(words, translation->command);
    json_object_set_new(recipe, "startCmd", words);
    if (!translation->entrypoint)
        json_object_set_new(recipe, "afterEntrypoint", json_true());
    if (translation->health_check && json_array_size(words) > 0)
        json_object_set(recipe, "readyCmd", translation->health_check);
}
