/* One build, from its recipe to its release: straight-line code on a worker of its own. */
#pragma once

#include "control/build/builds.h"
#include "control/build/journal.h"
#include "control/build/recipe.h"

typedef struct {
    Build *build;
    Recipe *recipe;
    Journal journal; /* whose `step` says where a failure was */

    /* For job_abort(). */
    GMutex mutex;
    atomic_bool aborted;
    char builder[NAME_SIZE];
} Job;

/* It releases a whole version, or nothing. */
bool job_run(Job *job, GError **error);

/* From any thread: makes it fail soon. Returns the builder that is to be killed for that, or NULL.
 */
char *job_abort(Job *job);
