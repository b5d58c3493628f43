/* The words of build steps, with their variables: $NAME, ${NAME}, and ${NAME:-WORD} and its kin. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define WORD_MAX_SIZE (128 * 1024)

typedef struct {
    char escape;
    /*
     * As in a Dockerfile: quotes are removed, and any character can be escaped. Otherwise only a
     * dollar sign can, and all that is no variable stays as it is.
     */
    bool quotes;
} WordSyntax;

/* `variables` holds NAME=value and ends with NULL. One that is not there is empty. */
char *word_expand(const char *word, WordSyntax syntax, char **variables, GError **error);
