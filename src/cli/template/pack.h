/* Files on their way to a build, which takes them as a tar that is named by a hash. */
#pragma once

#include "cli/template/context.h"

typedef struct {
    GPtrArray *files; /* of ContextFile */
    bool extracts;    /* a source that is a tar, compressed or not, stands for its members */
    bool is_tar;      /* the one file is sent as it is */

    /* Set by pack_survey(). */
    char hash[65];         /* of names, modes and contents, and not of times */
    const char *only_file; /* the name of all that there is to copy, if that is one file */
} Pack;

Pack *pack_new(void);
void pack_free(Pack *pack);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pack, pack_free)

bool pack_survey(Pack *pack, GError **error);
/* The tar, to be read from its start. Fails if the files have changed since the survey. */
int pack_open(const Pack *pack, GError **error);
