/* Runs builds in the background, a few at a time, and keeps their leases. */
#pragma once

#include "control/build/builds.h"
#include "control/build/recipe.h"

void engine_init(void);

/*
 * On a worker: starts a build that waits, and takes the recipe even if that fails. Follow the
 * build with builds_get(). Ending its record with builds_fail() stops it.
 */
bool engine_start(const Build *build, Recipe *recipe, GError **error);
