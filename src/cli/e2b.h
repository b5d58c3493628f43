/*
 * A client of E2B's API on the event loop. Any number of calls may be under way; each takes a kept
 * connection or makes one. Callbacks run only from the loop, never from inside a call made here.
 */
#pragma once

#include "cli/access.h"
#include "cli/reply.h"
#include "http/fetch.h"

typedef struct E2b E2b;

/* `access` must outlive the client. */
E2b *e2b_new(const Access *access);
/* Drops the calls that are under way, without their callbacks. Free streams first. */
void e2b_free(E2b *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(E2b, e2b_free)

typedef struct {
    char id[64];
    char token[256];
    const char *port; /* where requests go; NULL for the daemon */
} E2bSandbox;

/* Takes the ID and token from the API's description of a sandbox. */
bool e2b_read_sandbox(const json_t *reply, E2bSandbox *sandbox, GError **error);

/* Runs once. `reply` is borrowed, and NULL with an error. */
typedef void (*E2bDone)(const json_t *reply, const GError *error, void *data);

/* A call of the control API. Takes `request`, which may be NULL. */
void e2b_call(E2b *client, const char *method, const char *target, json_t *request, E2bDone done,
              void *data);

/* From the base template. `sandbox` is filled in before `done`. */
void e2b_create(E2b *client, unsigned timeout_s, E2bSandbox *sandbox, E2bDone done, void *data);
void e2b_set_timeout(E2b *client, const E2bSandbox *sandbox, unsigned timeout_s, E2bDone done,
                     void *data);
void e2b_kill(E2b *client, const E2bSandbox *sandbox, E2bDone done, void *data);

/* A unary RPC such as "/filesystem.Filesystem/Stat", with no time limit. Takes `request`. */
void e2b_rpc(E2b *client, const E2bSandbox *sandbox, const char *target, json_t *request,
             E2bDone done, void *data);

/* Any request to the sandbox's daemon, on a connection that e2b_stream_free() keeps if it can. */
typedef struct {
    GQueue *kept;
    HttpRemote *remote;
    HttpExchange *exchange;
} E2bStream;

/* Sends the head, which needs no host or headers. The caller sends the body and sets a handler. */
E2bStream *e2b_stream_open(E2b *client, const E2bSandbox *sandbox, const HttpHead *head,
                           const char *content_type, GError **error);
void e2b_stream_free(E2bStream *stream);
