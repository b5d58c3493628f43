/* What a build is to do. docs/templates.md describes its JSON: E2B's, and a few more members. */
#pragma once

#include "control/image/image.h"
#include "control/json.h"

#define RECIPE_MAX_STEPS 1000

/* The words that run a command as E2B's clients do. A guest with no bash takes sh. */
#define LOGIN_SHELL(command) ((const char *[]){"/bin/bash", "-l", "-c", command, NULL})

/* Each with its arguments. */
typedef enum {
    STEP_RUN,     /* command [user] */
    STEP_EXEC,    /* program [argument...] */
    STEP_COPY,    /* source destination [owner [mode]], from an upload */
    STEP_FILE,    /* name destination owner mode content: a COPY of one file that is given here */
    STEP_ENV,     /* name value [name value...] */
    STEP_ARG,     /* the same, but for the steps only */
    STEP_WORKDIR, /* folder */
    STEP_USER,    /* user */
} StepKind;

typedef struct {
    StepKind kind;
    const char **arguments; /* ends with NULL */
    const char *files_hash; /* names the upload of a COPY */
    const char *label;      /* what the log calls it, or NULL */
    bool force;             /* neither it nor a later step comes from the cache */
} Step;

typedef struct {
    /* Where it starts. With `archive`, the hash of an upload, `image` picks one of several. */
    const char *image, *archive, *template;
    RegistryLogin login; /* of NULLs if there is none */

    Step *steps;
    size_t step_count;
    const char **start, **ready; /* the words of a command, or none; NULL if it is not given */
    bool after_entrypoint;       /* `start` is a Dockerfile's CMD, with no ENTRYPOINT of its own */
    bool force;
    bool bare; /* no packages are added to the image */
    /*
     * Unless 0, the steps are from a Dockerfile with this escape character. Their words are then
     * quoted as there, and they run as in Docker: as root, in "/", with no login shell.
     */
    char escape;

    json_t *json; /* what the pointers lead into */
} Recipe;

/* Keeps a reference to `json`. An error names the member or step. */
Recipe *recipe_read(json_t *json, GError **error);
void recipe_free(Recipe *recipe);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Recipe, recipe_free)

/* Puts the image's words before the start command, if that asks for them. It borrows them. */
void recipe_use_entrypoint(Recipe *recipe, TextList entrypoint);

/* One short line, such as "RUN make". */
char *step_describe(const Step *step);
/* An optional argument, or "". */
const char *step_argument(const Step *step, size_t index);
/* Whether it can change the disk. */
bool step_needs_builder(const Recipe *recipe, const Step *step);

bool upload_hash_check(const char *hash, GError **error);
