/*
 * The user, folder and variables that one step leaves to the next, and the last to the template.
 * They follow from the recipe alone, so a cached step needs no builder for them.
 */
#pragma once

#include "control/build/recipe.h"
#include "wire/guest.h"

#define DEFAULT_USER "user"
/* Of each kind. Setting one looks at all the others. */
#define SCOPE_MAX_VARIABLES 1000

typedef struct {
    char escape;            /* the recipe's */
    char *user, *directory; /* each empty until an image, a template or a step sets it */
    char **environment;
    char **arguments; /* variables that only steps see */
} Scope;

void scope_init(Scope *scope, char escape, const char *user, const char *directory,
                TextList environment);
void scope_clear(Scope *scope);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scope, scope_clear)

/* Does nothing for a step that changes none of it. */
bool scope_apply(Scope *scope, const Step *step, GError **error);

/* Who runs a step. */
const char *scope_user(const Scope *scope);
char *scope_expand(const Scope *scope, const char *word, GError **error);
/* A word as an absolute path. A slash at its end stays, and one is added after a last ".". */
char *scope_locate(const Scope *scope, const char *word, GError **error);

/* Fills `list`. `for_step` adds the arguments. */
TextList scope_environment(const Scope *scope, bool for_step, Buffer *list);

/* What scope_request() borrows from. */
typedef struct {
    Buffer arguments, environment;
} RequestMemory;

void request_memory_clear(RequestMemory *memory);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RequestMemory, request_memory_clear)

/* `words` ends with NULL. */
GuestStart scope_request(const Scope *scope, const char *const *words, bool for_step,
                         RequestMemory *memory);
