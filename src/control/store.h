/* The desired state, in the database. All calls block, and belong on a worker. */
#pragma once

#include "base/workers.h"
#include "control/policy.h"
#include "control/state.h"
#include "control/transaction.h"

#define TEMPLATE_NAME_SIZE 129 /* of a tag too */

bool store_open(const char *path, GError **error);
/* Returns once all that was stored so far would survive a power cut. */
bool store_sync(GError **error);

/* Makes the tenant if it is new. */
bool store_add_key(const char *hash, const char *tenant, GError **error);
/* `tenant` has NAME_SIZE bytes, and is left empty if there is no such key. */
bool store_find_key(const char *hash, char *tenant, GError **error);

typedef struct {
    Execution execution; /* the latest; its `sandbox` is the ID */
    uint64_t revision;   /* counts changes, for compare-and-swap */
    State state, desired;
    int64_t due_ms; /* when the reconciler next has work with it; 0 is never */

    /* Of the step under way. */
    State origin;
    uint64_t attempt;       /* the activation of the next generation, if the step starts one */
    char source[NAME_SIZE]; /* the snapshot that it is created from, or rolled back to */

    /* While it does not run. */
    char head[NAME_SIZE]; /* the snapshot that it goes on from; empty after a crash */
    bool memory;          /* whether with its memory */

    int64_t started_ms, stopped_ms; /* when it last began and ceased to run */
    int64_t deadline_ms, timeout_ms;
    uint32_t failures; /* steps and executions in a row that did not last */
    Policy policy;
    TextList environment;

    const char *network; /* see egress/network.h; only network_change() stores a new one */

    /* These never change. */
    char tenant[NAME_SIZE], template[NAME_SIZE];
    char alias[TEMPLATE_NAME_SIZE]; /* the template's name */
    char version[NAME_SIZE];        /* what it first started from, as in NodeStart.template */
    bool builder;                   /* see builder.h */
    const char *user, *directory;   /* as in NodeStart */
    int64_t created_ms;
    Resources resources;
    const char *idempotency_key;
    bool public_traffic;
    const char *host_mask;
    Bytes https_ports; /* of uint16_t */
    TextList metadata; /* a map */
    Bytes mounts;      /* a list of VolumeMount */

    /* These are not stored. */
    uint32_t copies;    /* as in NodeStart */
    const char *parent; /* of a fork that is being made */
    bool only_if_idle;
    NodeOutcome outcome;   /* of the start that was just made */
    NameLock *lock;        /* released when this is freed */
    GStringChunk *strings; /* what the pointers lead to, if it was read from the store */
} Sandbox;

void sandbox_free(Sandbox *sandbox);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Sandbox, sandbox_free)

typedef struct {
    const char *sandbox;
    uint64_t revision;
    int64_t time_ms;
    uint64_t generation;
    const char *type, *message;
} Event;

void store_insert(Transaction *transaction, const Sandbox *sandbox);
/*
 * Stores the next revision, and with it an event of `type`, unless NULL. STATUS_CONFLICT if another
 * was stored since this one was read.
 */
bool store_update(Sandbox *sandbox, const char *type, const char *message, GError **error);
/* Forgets the record and its events. */
bool store_erase(const char *id, GError **error);

/* Both fail with STATUS_NO_SANDBOX if there is none. Records of deleted sandboxes count. */
Sandbox *store_get(const char *id, GError **error);
Sandbox *store_get_by_idempotency_key(const char *tenant, const char *key, GError **error);

/* The last item of the page before, unless `id` is NULL. */
typedef struct {
    int64_t time;
    const char *id;
} Cursor;

typedef struct {
    const char *tenant;
    bool oldest_first;
    int64_t created_from_ms;
    Cursor after;
} SandboxQuery;

/* Lends each sandbox but the deleted and builders to `each`, until that returns false. */
bool store_list(const SandboxQuery *query, bool (*each)(const Sandbox *sandbox, void *data),
                void *data, GError **error);

/* Arrays of IDs. */
GPtrArray *store_list_running(GError **error);
/* Those due by `now`, the longest due first; and when the next after them is, or INT64_MAX. */
GPtrArray *store_list_due(int64_t now, int64_t *next, GError **error);

/* Oldest first. */
bool store_list_events(const char *id, void (*each)(const Event *event, void *data), void *data,
                       GError **error);

/* A snapshot that a user asked for. */
typedef struct {
    const char *id, *tenant, *sandbox, *name;
    int64_t created_us;
} UserSnapshot;

/* Takes its name, if it has one, from any other of the tenant. */
bool store_add_snapshot(const UserSnapshot *snapshot, GError **error);
bool store_remove_snapshot(const char *id, GError **error);
/* By ID or name. `id` has NAME_SIZE bytes, and is left empty if there is none. */
bool store_find_snapshot(const char *tenant, const char *name, char *id, GError **error);
bool store_has_snapshots(const char *sandbox, bool *has, GError **error);
/* Newest first, until `each` returns false. An empty `sandbox` or `name` is any. */
bool store_list_snapshots(const char *tenant, const char *sandbox, const char *name, Cursor after,
                          bool (*each)(const UserSnapshot *snapshot, void *data), void *data,
                          GError **error);

/* Settings of a policy, as text: empty if there are none. */
char *store_get_policy(const char *tenant, const char *template, GError **error);
bool store_put_policy(const char *tenant, const char *template, const char *settings,
                      GError **error);
