/*
 * The public API in straight lines: each call runs the loop until its answer is whole and checked.
 * The client remembers the sandboxes that it made, so that none is left behind.
 */
#pragma once

#include "cli/e2b_process.h"

/* Should the benchmark be killed, its sandboxes end by themselves. */
#define SANDBOX_TIMEOUT_S 1800

typedef struct {
    Access *access;
    E2b *e2b;
    GPtrArray *sandboxes; /* E2bSandbox; one without an ID does not exist */
} Client;

/* Takes `access`. */
Client *client_new(Access *access);
void client_free(Client *client);

/* Work on the loop. `left` starts as the number of its parts. */
typedef struct {
    unsigned left, failures;
    bool waiting;
    GError *error; /* of the first failure */
    json_t *reply; /* of the last success */
} Pending;

void pending_clear(Pending *pending);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pending, pending_clear)
/* Counts a failure, if `error` is one, and ends no part. */
void pending_note(Pending *pending, const GError *error);
/* An E2bDone that ends one part of the Pending in `data`. */
void pending_finish(const json_t *reply, const GError *error, void *data);
/* Returns whether every part ended in time. If not, call client_drop_calls(). */
bool pending_wait(Pending *pending, unsigned timeout_ms, GError **error);
/* Whether no part failed. */
bool pending_check(const Pending *pending, GError **error);

/* Forgets the calls that are under way. Free streams and shells first. */
void client_drop_calls(Client *client);
/* pending_wait() for plain calls, with the usual time limit. */
bool client_wait(Client *client, Pending *pending, GError **error);

/* An empty place for a sandbox, which lasts until client_kill_all(). */
E2bSandbox *client_track(Client *client);
E2bSandbox *client_create(Client *client, GError **error);
bool client_kill(Client *client, E2bSandbox *sandbox, GError **error);
/* Works after a signal to end, too. */
bool client_kill_all(Client *client, GError **error);

/* POST to `prefix`/sandboxes/ID/`action`. Takes `request`. */
json_t *client_post(Client *client, const char *prefix, const E2bSandbox *sandbox,
                    const char *action, json_t *request, GError **error);

/* The least that needs an answer from the guest. */
bool client_stat(Client *client, const E2bSandbox *sandbox, GError **error);

/* A command through `bash -l -c`, which must succeed, and print `expected` unless that is NULL. */
typedef struct {
    const char *command, *expected;
    E2bDone done;
    void *data;

    E2bProcess *process;
    Buffer output, complaints;
} Shell;

/* `done` gets the output as a JSON string, and may run before this returns. */
void shell_start(Shell *shell, Client *client, const E2bSandbox *sandbox);
/* Only needed if `done` has not run. */
void shell_clear(Shell *shell);

/* These wait for such a command. The first returns its output. */
char *client_capture(Client *client, const E2bSandbox *sandbox, const char *command,
                     GError **error);
bool client_run(Client *client, const E2bSandbox *sandbox, const char *command,
                const char *expected, GError **error);
