/* COPY and ADD. Their sources are chosen here, and packed under the names that they are to get. */
#include "base/error.h"
#include "cli/template/translation.h"

static json_t *copy_arguments(const Translation *translation, const char *source,
                              const char *destination)
{
    return json_pack("[s, s, s, s]", source, destination, translation_flag(translation, "chown"),
                     translation_flag(translation, "chmod"));
}

/* A word that gives the heredoc's text: its quotes are only text. */
static char *heredoc_word(const Translation *translation, const Heredoc *heredoc)
{
    GString *word = g_string_new(NULL);
    for (const char *at = heredoc->content; *at; at++) {
        bool escaped = *at == '\\' && at[1] && strchr("$\\", at[1]);
        at += escaped;
        if (strchr("'\"", *at) || *at == translation->escape || (*at == '$' && escaped))
            g_string_append_c(word, translation->escape);
        g_string_append_c(word, *at);
    }
    return g_string_free(word, FALSE);
}

static bool copy_heredoc(Translation *translation, const Heredoc *heredoc, const char *destination,
                         GError **error)
{
    g_autofree char *word = heredoc_word(translation, heredoc);
    g_autofree char *content = heredoc->expands ? translation_expand(translation, word, error)
                                                : g_strdup(heredoc->content);
    if (!content)
        return false;
    json_t *arguments = copy_arguments(translation, heredoc->name, destination);
    json_array_append_new(arguments, json_string(content));
    translation_add_step(translation, "FILE", arguments);
    return true;
}

static bool select_source(const Translation *translation, const char *word, Pack *pack,
                          GError **error)
{
    g_autofree char *source = translation_expand(translation, word, error);
    if (source && g_regex_match_simple("^(\\w+://|git@)", source, 0, 0))
        return fail(error, STATUS_UNSUPPORTED, "a URL is not supported as a source: use RUN curl");
    return source && context_select(translation->options->context, source, pack->files, error);
}

static bool copy_pack(Translation *translation, Pack *pack, const char *destination, GError **error)
{
    if (!pack_survey(pack, error))
        return false;
    /* Only a lone file can take the destination's name. */
    bool lone = pack->only_file && !g_str_has_suffix(destination, "/") &&
                g_utf8_validate(pack->only_file, -1, NULL);
    json_t *step = translation_add_step(
        translation, "COPY",
        copy_arguments(translation, lone ? pack->only_file : ".", destination));
    json_object_set_new(step, "filesHash", json_string(pack->hash));
    return true;
}

bool translate_copy(Translation *translation, GError **error)
{
    const Instruction *at = translation->at;
    unsigned sources = g_strv_length(at->words) - 1, heredocs = 0;
    if (*translation_flag(translation, "from"))
        return fail(error, STATUS_UNSUPPORTED,
                    "COPY --from is not supported: build the image with Docker, and give its "
                    "`docker save` archive to --archive");
    if (sources == 0)
        return fail(error, STATUS_INVALID, "%s needs a source and a destination", at->keyword);

    g_autofree char *destination =
        g_build_filename(at->words[sources], sources > 1 ? "/" : NULL, NULL);
    g_autoptr(Pack) pack = pack_new();
    pack->extracts = g_str_equal(at->keyword, "ADD");
    for (unsigned i = 0; i < sources; i++) {
        bool done =
            !at->json && dockerfile_opens_heredoc(at->words[i])
                ? copy_heredoc(translation, at->heredocs->pdata[heredocs++], destination, error)
                : select_source(translation, at->words[i], pack, error);
        if (!done)
            return false;
    }
    if (pack->files->len == 0)
        return true;
    g_ptr_array_add(translation->packs, pack);
    return copy_pack(translation, g_steal_pointer(&pack), destination, error);
}
