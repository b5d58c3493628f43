#include "base/word.h"

#include <string.h>

#include "base/error.h"

#define MAX_DEPTH 32

/* A quote, or the WORD of a ${NAME:-WORD}, that is still open. */
typedef struct {
    char end;
    char sign;
    const char *name, *value; /* the value is NULL if it counts as not set */
    size_t start;             /* of the WORD in the result */
} Bracket;

typedef struct {
    const char *next;
    WordSyntax syntax;
    char **variables;
    GString *result;
    Bracket open[MAX_DEPTH]; /* the first stands for the whole word */
    unsigned depth;
} Scanner;

static size_t name_length(const char *text)
{
    size_t length = 0;
    while (text[length] == '_' || g_ascii_isalpha(text[length]) ||
           (length > 0 && g_ascii_isdigit(text[length])))
        length++;
    return length;
}

static bool open_bracket(Scanner *scanner, Bracket bracket, GError **error)
{
    if (++scanner->depth == MAX_DEPTH)
        return fail(error, STATUS_INVALID, "variables are nested too deeply");
    scanner->open[scanner->depth] = bracket;
    return true;
}

static bool close_bracket(Scanner *scanner, GError **error)
{
    const Bracket *bracket = &scanner->open[scanner->depth--];
    const char *word = scanner->result->str + bracket->start;
    if (bracket->sign == '?' && !bracket->value)
        return fail(error, STATUS_INVALID, "%.*s: %s", (int)name_length(bracket->name),
                    bracket->name, *word ? word : "is not set");
    bool keeps_word = bracket->end != '}' || (bracket->sign == '+') == (bracket->value != NULL);
    if (!keeps_word) {
        g_string_truncate(scanner->result, bracket->start);
        g_string_append(scanner->result, bracket->value ? bracket->value : "");
    }
    return true;
}

/* What follows a dollar sign. */
static bool scan_variable(Scanner *scanner, GError **error)
{
    bool braces = *scanner->next == '{';
    const char *start = scanner->next + braces, *end = start + name_length(start);
    if (end == start) {
        g_string_append_c(scanner->result, '$');
        return true;
    }
    g_autofree char *name = g_strndup(start, (size_t)(end - start));
    const char *value = g_environ_getenv(scanner->variables, name);
    if (!braces || *end == '}') {
        scanner->next = end + braces;
        g_string_append(scanner->result, value ? value : "");
        return true;
    }

    bool colon = *end == ':', set = value && (*value || !colon);
    char sign = end[colon];
    if (!sign || !strchr("-+?", sign))
        return fail(error, STATUS_INVALID, "${%s must go on with }, :-, :+ or :?", name);
    scanner->next = end + colon + 1;
    return open_bracket(
        scanner, (Bracket){'}', sign, start, set ? value : NULL, scanner->result->len}, error);
}

static bool can_escape(const Scanner *scanner, char character, char end)
{
    if (character == '$' || !scanner->syntax.quotes)
        return character == '$';
    return character && (end != '"' || character == '"' || character == scanner->syntax.escape);
}

static bool scan(Scanner *scanner, GError **error)
{
    char character = *scanner->next++, end = scanner->open[scanner->depth].end;
    if (character == end)
        return close_bracket(scanner, error);
    if (end != '\'') {
        if (character == '$')
            return scan_variable(scanner, error);
        if (end != '"' && scanner->syntax.quotes && strchr("'\"", character))
            return open_bracket(scanner, (Bracket){character}, error);
        if (character == scanner->syntax.escape && can_escape(scanner, *scanner->next, end))
            character = *scanner->next++;
    }
    g_string_append_c(scanner->result, character);
    return true;
}

char *word_expand(const char *word, WordSyntax syntax, char **variables, GError **error)
{
    g_autoptr(GString) result = g_string_new(NULL);
    Scanner scanner = {word, syntax, variables, result};
    bool valid = true;
    while (valid && *scanner.next)
        valid = scan(&scanner, error) &&
                (result->len < WORD_MAX_SIZE ||
                 fail(error, STATUS_INVALID, "a value is longer than 128 KiB"));
    if (valid && scanner.depth > 0)
        valid =
            fail(error, STATUS_INVALID, "a closing %c is missing", scanner.open[scanner.depth].end);
    return valid ? g_strdup(result->str) : NULL;
}
