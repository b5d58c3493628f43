/*
 * A Dockerfile as the recipe of a build. Only the server knows an image's variables, so words stay
 * as they are written, except those that are needed here: images and the sources of COPY.
 */
#pragma once

#include "cli/reply.h"
#include "cli/template/dockerfile.h"
#include "cli/template/pack.h"

typedef struct {
    const Context *context;
    char **arguments;   /* NAME=value, over the defaults of ARG */
    const char *target; /* the stage to build; NULL is the last */
} TranslateOptions;

/* Sets members of `recipe`, and adds to `packs` each Pack that it needs. An error names the line.
 */
bool translate_dockerfile(const Dockerfile *file, const TranslateOptions *options, json_t *recipe,
                          GPtrArray *packs, GError **error);
