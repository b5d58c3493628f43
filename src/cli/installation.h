/* An installation: a folder laid out as base/layout.h says, known by its RECORD_FILE. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/config.h"

typedef struct {
    char *dir;     /* absolute, without links */
    int fd;        /* of `dir` */
    bool recorded; /* false for a folder that is free to become an installation */

    unsigned slot;
    /* Of the last start; NULL before the first. */
    char *listen, *runtime, *image, *accelerator;
} Installation;

/* For a look only. Fails with STATUS_NOT_FOUND unless `dir` is an installation that has started. */
Installation *installation_open(const char *dir, GError **error);

/*
 * For a change: waits for its turn, which lasts until installation_unlock() or the free. A folder
 * that holds anything but an installation or a lone CONFIG_FILE is refused, and a missing one is
 * STATUS_NOT_FOUND.
 */
Installation *installation_lock(const char *dir, GError **error);
void installation_unlock(Installation *installation);

void installation_free(Installation *installation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Installation, installation_free)

char *installation_path(const Installation *installation, const char *name);
bool installation_has(const Installation *installation, const char *name);

/* The settings in `dir`, which need not exist. */
Config *installation_config(const char *dir, GError **error);

/* Writes the record. */
bool installation_save(Installation *installation, GError **error);

/* Removes the folder of a stopped installation. */
bool installation_remove(const Installation *installation, GError **error);
