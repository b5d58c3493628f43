/* A command in a sandbox, through E2B's process.Process service. */
#pragma once

#include "cli/e2b.h"

typedef struct E2bProcess E2bProcess;

typedef struct {
    /* Optional. */
    void (*started)(void *data);
    /* Optional. `fd` is STDOUT_FILENO or STDERR_FILENO. */
    void (*output)(int fd, Bytes bytes, void *data);
    /*
     * The last callback, and the only one that may free the process. `status` is what a shell
     * would report, 128 + n after signal n. A missing program is an error, STATUS_NOT_FOUND.
     */
    void (*ended)(int status, const GError *error, void *data);
} E2bProcessHandler;

/* Runs `arguments` as they are, with no shell. Without `with_input`, its input is empty. */
E2bProcess *e2b_process_start(E2b *client, const E2bSandbox *sandbox, const char *const *arguments,
                              bool with_input, const E2bProcessHandler *handler, void *data,
                              GError **error);
/* Leaves the command running. */
void e2b_process_free(E2bProcess *process);

/* What has already arrived is still delivered. */
void e2b_process_set_reading(E2bProcess *process, bool reading);

/* After `started`, and one at a time. No bytes close the input. */
void e2b_process_send(E2bProcess *process, Bytes bytes, E2bDone done, void *data);
