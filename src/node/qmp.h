/* A blocking client of QEMU's monitor. QEMU runs a hostile guest, so its answers are bounded. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    char *socket;
    int fd;
    GString *input;
    bool hung_up;
    bool migrated; /* QEMU has said that its incoming migration is complete */
} Qmp;

void qmp_init(Qmp *qmp, const char *socket);
void qmp_clear(Qmp *qmp);

/* `arguments` is a JSON object, or NULL. `fd` goes with the command, unless it is -1. */
bool qmp_execute(Qmp *qmp, const char *command, const char *arguments, int fd, GError **error);
/* QEMU exits if the migration fails. */
bool qmp_await_migration(Qmp *qmp, GError **error);
