/* What the parts of translate.h share. */
#pragma once

#include "cli/template/translate.h"

typedef struct {
    const TranslateOptions *options;
    char escape;
    json_t *steps;
    GPtrArray *packs;
    const Instruction *at;

    char **globals;                  /* from ARG before the first FROM */
    char **arguments, **environment; /* as far as they are known here */
    json_t *shell;                   /* each of these is an array of words, or NULL */
    json_t *entrypoint, *command, *health_check;
} Translation;

/* Takes `arguments`, and lends the step. */
json_t *translation_add_step(Translation *translation, const char *type, json_t *arguments);
char *translation_expand(const Translation *translation, const char *word, GError **error);
/* The value of the present instruction's flag, or "". */
const char *translation_flag(const Translation *translation, const char *name);

bool translate_run(Translation *translation, GError **error);
bool translate_copy(Translation *translation, GError **error);
bool translate_shell(Translation *translation, GError **error);
bool translate_command(Translation *translation, GError **error);
bool translate_health_check(Translation *translation, GError **error);
/* Once all instructions are done. */
void translate_services(const Translation *translation, json_t *recipe);
