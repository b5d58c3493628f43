/* The folder that COPY reads from, less what its .dockerignore leaves out. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Context Context;

/* `ignore_file` may be NULL. */
Context *context_open(const char *folder, const char *ignore_file, GError **error);
void context_free(Context *context);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Context, context_free)

typedef struct {
    char *path; /* where it is read */
    char *name; /* below the destination; empty for a folder whose contents are copied */
    bool named; /* it is a source itself, and not just within one */
} ContextFile;

/* An empty array for context_select(). */
GPtrArray *context_files_new(void);
/* Adds a copy. */
void context_files_add(GPtrArray *files, const ContextFile *file);
/* Adds what one source of a COPY stands for, in a fixed order. It is an error if that is nothing.
 */
bool context_select(const Context *context, const char *source, GPtrArray *files, GError **error);
