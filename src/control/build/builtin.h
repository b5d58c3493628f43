/*
 * The built-in code interpreter, which is built when it is first asked for and which all tenants
 * share. Its files are in templates/code-interpreter. All calls block, and belong on a worker.
 */
#pragma once

#include <stdatomic.h>

#include "control/build/builds.h"

#define INTERPRETER_TEMPLATE "code-interpreter-v1"

/* The build that is under way, or else a new one. If nothing has changed, that ends at once. */
Build *builtin_build(GError **error);

/*
 * Makes sure that a reference to the built-in template can be resolved, and ignores any other. If
 * `patience_us` runs out it fails with STATUS_EXHAUSTED, and the build goes on. So it does
 * when `aborted`, which may be NULL, ends the wait.
 */
bool builtin_await(const char *tenant, const char *reference, int64_t patience_us,
                   const atomic_bool *aborted, GError **error);
