/* Does one step of a recipe in a builder. For workers. */
#pragma once

#include "control/build/journal.h"
#include "control/build/scope.h"

typedef struct {
    const char *tenant, *sandbox;
    const Scope *scope; /* with the step applied */
    Journal *journal;
} Site;

/* Only for a step that step_needs_builder(). */
bool step_execute(const Site *site, const Step *step, GError **error);

/* Runs the start command, then the ready command until that succeeds. Either may be NULL. */
bool step_start_services(const Site *site, const GuestStart *start, const GuestStart *ready,
                         GError **error);
