#include "cli/template/dockerfile.h"

#include "base/error.h"
#include "cli/reply.h"

#define BLANKS " \t"
#define HEREDOC_PATTERN "^\\d*<<(-?)([\"']?)([^<\"'\\s]+)\\2$"

typedef struct {
    char **lines;
    unsigned next;
    char escape;
} Reader;

char **text_file_lines(Bytes contents, GError **error)
{
    const char *data = (const char *)contents.data;
    bool wide =
        contents.size >= 2 && (!memcmp(data, "\xff\xfe", 2) || !memcmp(data, "\xfe\xff", 2));
    size_t size = contents.size;
    g_autofree char *converted =
        wide ? g_convert(data, (gssize)size, "UTF-8", "UTF-16", NULL, &size, NULL) : NULL;
    const char *text = converted ? converted : data, *end;
    if (!converted)
        size = contents.size;
    if (!g_utf8_validate_len(text, size, &end)) {
        unsigned line = 1;
        for (const char *at = text; at < end; at++)
            line += *at == '\n';
        fail(error, STATUS_INVALID, "line %u is not UTF-8 text", line);
        return NULL;
    }
    g_autofree char *whole = g_strndup(text, size);
    size_t mark = g_str_has_prefix(whole, "\ufeff") ? strlen("\ufeff") : 0;
    return g_regex_split_simple("\r\n|\r|\n", whole + mark, 0, 0);
}

static bool is_blank_or_comment(const char *line)
{
    line += strspn(line, BLANKS);
    return !*line || *line == '#';
}

/* Directives are the comments of the form "# name=value" that come before all else. */
static bool read_directives(Reader *reader, GError **error)
{
    g_autoptr(GRegex) form = g_regex_new("^\\s*#\\s*(syntax|check|escape)\\s*=\\s*(.*?)\\s*$",
                                         G_REGEX_CASELESS, 0, NULL);
    for (; reader->lines[reader->next]; reader->next++) {
        g_autoptr(GMatchInfo) match = NULL;
        if (!g_regex_match(form, reader->lines[reader->next], 0, &match))
            break;
        g_autofree char *name = g_match_info_fetch(match, 1);
        g_autofree char *value = g_match_info_fetch(match, 2);
        if (g_ascii_strcasecmp(name, "escape") != 0)
            continue;
        if (!g_str_equal(value, "\\") && !g_str_equal(value, "`"))
            return fail(error, STATUS_INVALID, "line %u: the escape character must be \\ or `",
                        reader->next + 1);
        reader->escape = *value;
    }
    return true;
}

static char *read_continued_line(Reader *reader)
{
    GString *whole = g_string_new(NULL);
    for (bool continued = true; continued && reader->lines[reader->next];) {
        char *line = reader->lines[reader->next++];
        if (is_blank_or_comment(line))
            continue;
        size_t length = strlen(g_strchomp(line));
        continued = length > 0 && line[length - 1] == reader->escape &&
                    (length == 1 || line[length - 2] != reader->escape);
        g_string_append_len(whole, line, (gssize)(length - continued));
    }
    return g_strstrip(g_string_free(whole, FALSE));
}

/* Moves `*text` past a word and the blanks after it. */
static char *take_word(const char **text, char escape)
{
    const char *start = *text, *end = start;
    for (char quote = '\0'; *end && (quote || !strchr(BLANKS, *end)); end++) {
        if (*end == escape && end[1] && quote != '\'')
            end++;
        else if (*end == quote)
            quote = '\0';
        else if (!quote && strchr("'\"", *end))
            quote = *end;
    }
    *text = end + strspn(end, BLANKS);
    return g_strndup(start, (size_t)(end - start));
}

/* Takes words for as long as they start with `prefix`, which they lose. */
static char **take_words(const char **text, const char *prefix, char escape)
{
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    while (**text && g_str_has_prefix(*text, prefix)) {
        g_autofree char *word = take_word(text, escape);
        g_strv_builder_add(words, word + strlen(prefix));
    }
    return g_strv_builder_end(words);
}

char **dockerfile_json_words(const char *text)
{
    g_autoptr(json_t) array = json_loads(text, 0, NULL);
    g_autoptr(GStrvBuilder) words = g_strv_builder_new();
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *word = json_string_value(json_array_get(array, i));
        if (!word)
            return NULL;
        g_strv_builder_add(words, word);
    }
    return json_is_array(array) ? g_strv_builder_end(words) : NULL;
}

bool dockerfile_opens_heredoc(const char *word)
{
    return g_regex_match_simple(HEREDOC_PATTERN, word, 0, 0);
}

static void heredoc_free(void *data)
{
    Heredoc *heredoc = data;
    g_free(heredoc->name);
    g_free(heredoc->content);
    g_free(heredoc);
}

static bool read_heredoc(Reader *reader, const char *word, GPtrArray *heredocs, GError **error)
{
    g_auto(GStrv) parts = g_regex_split_simple(HEREDOC_PATTERN, word, 0, 0);
    const char *stripped = *parts[1] ? "\t" : "", *name = parts[3];
    g_autoptr(GString) content = g_string_new(NULL);
    while (reader->lines[reader->next]) {
        const char *line = reader->lines[reader->next++];
        line += strspn(line, stripped);
        if (g_str_equal(line, name)) {
            Heredoc heredoc = {g_strdup(name), g_strdup(content->str), !*parts[2]};
            g_ptr_array_add(heredocs, g_memdup2(&heredoc, sizeof heredoc));
            return true;
        }
        g_string_append_printf(content, "%s\n", line);
    }
    return fail(error, STATUS_INVALID, "no line ends the heredoc %s", name);
}

static void instruction_free(void *data)
{
    Instruction *instruction = data;
    g_free(instruction->keyword);
    g_strfreev(instruction->flags);
    g_free(instruction->text);
    g_strfreev(instruction->words);
    g_ptr_array_unref(instruction->heredocs);
    g_free(instruction);
}

static bool read_instruction(Reader *reader, GPtrArray *instructions, GError **error)
{
    static const char *const with_heredocs[] = {"RUN", "COPY", "ADD", NULL};
    Instruction *instruction = g_new0(Instruction, 1);
    g_ptr_array_add(instructions, instruction);
    instruction->line = reader->next + 1;
    instruction->heredocs = g_ptr_array_new_with_free_func(heredoc_free);

    g_autofree char *line = read_continued_line(reader);
    const char *rest = line;
    g_autofree char *keyword = take_word(&rest, reader->escape);
    instruction->keyword = g_ascii_strup(keyword, -1);
    instruction->flags = take_words(&rest, "--", reader->escape);
    instruction->text = g_strdup(rest);
    instruction->words = dockerfile_json_words(rest);
    instruction->json = instruction->words != NULL;
    if (instruction->json)
        return true;

    instruction->words = take_words(&rest, "", reader->escape);
    for (char **word = instruction->words; *word; word++)
        if (g_strv_contains(with_heredocs, instruction->keyword) &&
            dockerfile_opens_heredoc(*word) &&
            !read_heredoc(reader, *word, instruction->heredocs, error))
            return fail_context(error, "line %u", instruction->line);
    return true;
}

Dockerfile *dockerfile_parse(Bytes contents, GError **error)
{
    g_auto(GStrv) lines = text_file_lines(contents, error);
    Reader reader = {lines, .escape = '\\'};
    if (!lines || !read_directives(&reader, error))
        return NULL;
    g_autoptr(Dockerfile) file = g_new(Dockerfile, 1);
    *file = (Dockerfile){reader.escape, g_ptr_array_new_with_free_func(instruction_free)};
    while (lines[reader.next]) {
        if (is_blank_or_comment(lines[reader.next]))
            reader.next++;
        else if (!read_instruction(&reader, file->instructions, error))
            return NULL;
    }
    return g_steal_pointer(&file);
}

void dockerfile_free(Dockerfile *file)
{
    g_ptr_array_unref(file->instructions);
    g_free(file);
}
