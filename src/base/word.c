#include "base/word.h"

#include <string.h>

#include "base/error.h"

#define MAX_DEPTH 32

typedef struct {
    const char *next;
    WordSyntax syntax;
    char **variables;
    unsigned depth;
} Scanner;

static bool scan(Scanner *scanner, char end, GString *result, GError **error);

static size_t name_length(const char *text)
{
    size_t length = 0;
    while (text[length] == '_' || g_ascii_isalpha(text[length]) ||
           (length > 0 && g_ascii_isdigit(text[length])))
        length++;
    return length;
}

/* What follows the name within braces. */
static bool scan_modifier(Scanner *scanner, const char *name, const char *value, GString *result,
                          GError **error)
{
    bool colon = *scanner->next == ':';
    char sign = scanner->next[colon];
    if (!sign || !strchr("-+?", sign))
        return fail(error, STATUS_INVALID, "${%s must go on with }, :-, :+ or :?", name);
    scanner->next += colon + 1;
    g_autoptr(GString) other = g_string_new(NULL);
    if (!scan(scanner, '}', other, error))
        return false;

    bool set = value && (*value || !colon);
    if (sign == '?' && !set)
        return fail(error, STATUS_INVALID, "%s: %s", name, other->len ? other->str : "is not set");
    if (sign == '+')
        g_string_append(result, set ? other->str : "");
    else
        g_string_append(result, set ? value : other->str);
    return true;
}

/* What follows a dollar sign. */
static bool scan_variable(Scanner *scanner, GString *result, GError **error)
{
    bool braces = *scanner->next == '{';
    size_t length = name_length(scanner->next + braces);
    if (length == 0) {
        g_string_append_c(result, '$');
        return true;
    }
    g_autofree char *name = g_strndup(scanner->next + braces, length);
    const char *value = g_environ_getenv(scanner->variables, name);
    scanner->next += braces + length;
    if (braces && *scanner->next != '}')
        return scan_modifier(scanner, name, value, result, error);
    scanner->next += braces;
    g_string_append(result, value ? value : "");
    return true;
}

static bool can_escape(const Scanner *scanner, char character, char end)
{
    if (character == '$' || !scanner->syntax.quotes)
        return character == '$';
    return character && (end != '"' || character == '"' || character == scanner->syntax.escape);
}

/* Up to `end`, which it takes too. */
static bool scan(Scanner *scanner, char end, GString *result, GError **error)
{
    if (++scanner->depth > MAX_DEPTH)
        return fail(error, STATUS_INVALID, "variables are nested too deeply");
    for (char character; (character = *scanner->next++) != end;) {
        bool literal = end == '\'', done = true;
        if (!character)
            return fail(error, STATUS_INVALID, "a closing %c is missing", end);
        if (!literal && character == scanner->syntax.escape &&
            can_escape(scanner, *scanner->next, end))
            g_string_append_c(result, *scanner->next++);
        else if (!literal && character == '$')
            done = scan_variable(scanner, result, error);
        else if (!literal && end != '"' && scanner->syntax.quotes && strchr("'\"", character))
            done = scan(scanner, character, result, error);
        else
            g_string_append_c(result, character);
        if (!done)
            return false;
        if (result->len >= WORD_MAX_SIZE)
            return fail(error, STATUS_INVALID, "a value is longer than 128 KiB");
    }
    scanner->depth--;
    return true;
}

char *word_expand(const char *word, WordSyntax syntax, char **variables, GError **error)
{
    g_autoptr(GString) result = g_string_new(NULL);
    return scan(&(Scanner){word, syntax, variables}, '\0', result, error)
               ? g_string_free(g_steal_pointer(&result), FALSE)
               : NULL;
}
