/* The syntax of a Dockerfile: lines, comments, continuations, words, flags and heredocs. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

typedef struct {
    char *name, *content;
    bool expands; /* its name was not quoted */
} Heredoc;

/* Quotes and variables are still in its words. The arrays of text end with NULL. */
typedef struct {
    unsigned line;
    char *keyword; /* in upper case */
    char **flags;  /* NAME or NAME=VALUE, without the dashes */
    char *text;    /* what follows them */
    char **words;  /* of the text, or the strings of its JSON form */
    bool json;
    GPtrArray *heredocs; /* in the order of the words that open them */
} Instruction;

typedef struct {
    char escape;
    GPtrArray *instructions;
} Dockerfile;

/* An error names the line. */
Dockerfile *dockerfile_parse(Bytes contents, GError **error);
void dockerfile_free(Dockerfile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Dockerfile, dockerfile_free)

bool dockerfile_opens_heredoc(const char *word);
/* The strings of `text`, if it is a JSON array of nothing else. */
char **dockerfile_json_words(const char *text);

/* The lines of a file as editors save it: UTF-8 or UTF-16, with any line ends. */
char **text_file_lines(Bytes contents, GError **error);
