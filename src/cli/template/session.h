/* Calls of the public API that block, and run the loop meanwhile. */
#pragma once

#include "cli/e2b.h"
#include "cli/template/pack.h"

/* Takes `request`, which may be NULL. */
json_t *session_call(E2b *client, const char *method, const char *target, json_t *request,
                     GError **error);

/*
 * Asks for a build, uploads those of `packs` that the server lacks, sends the recipe, and follows
 * the build. Returns the template's ID. Takes nothing.
 */
char *session_build(E2b *client, json_t *request, json_t *recipe, const GPtrArray *packs,
                    GError **error);

/* Shows a build's log until it ends. An interrupt cancels it. */
bool session_follow(E2b *client, const char *template, const char *build, GError **error);
