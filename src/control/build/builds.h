/*
 * The record of each build, in the database. The control plane that runs one keeps renewing its
 * lease, and a build whose lease runs out has failed. All calls block, and belong on a worker.
 */
#pragma once

#include "control/templates.h"

#define BUILD_MAX_HOURS 4
#define BUILD_LEASE_MS 20000
#define BUILD_KEPT_MS (30 * G_TIME_SPAN_DAY / 1000)

typedef enum {
    BUILD_WAITING, /* for its recipe */
    BUILD_RUNNING,
    BUILD_READY,
    BUILD_FAILED,
} BuildState;

extern const char *const build_state_names[];

typedef struct {
    char id[NAME_SIZE], tenant[NAME_SIZE], template[NAME_SIZE];
    uint32_t state;
    TextList tags;
    Resources resources;    /* 0 is as what it starts from */
    uint32_t free_disk_mib; /* wanted on top of that */
    int64_t created_ms;
    int64_t due_ms;            /* when its lease runs out, or else when the record goes */
    const char *step, *reason; /* where and why it failed */
    GStringChunk *strings;
} Build;

void build_free(Build *build);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Build, build_free)

/* Records a build that waits. `wish` gives its tenant, the template's ID, tags and sizes. */
Build *builds_add(const Build *wish, GError **error);
/* Each is STATUS_NOT_FOUND if there is none. */
Build *builds_get(const char *tenant, const char *id, GError **error);
Build *builds_get_latest(const char *template, GError **error);
Build *builds_get_latest_failure(const char *template, GError **error);

/* Each is STATUS_CONFLICT if the build is no longer in the state that it ends or extends. */
bool builds_begin(const char *id, GError **error);
bool builds_renew(const char *id, GError **error);
bool builds_fail(const char *id, const char *step, const char *reason, GError **error);

/* A Release's guard: the build becomes ready as its tags move, and they move only if it runs. */
#define BUILD_SUCCEED(id)                                         \
    DB_STATEMENT("UPDATE builds SET state = 'ready', due_ms = ?2" \
                 " WHERE id = ?1 AND state = 'building'",         \
                 DB_TEXT_OF(id), DB_NUMBER_OF(now_ms() + BUILD_KEPT_MS))

/* Ends the builds that have lost their lease, and forgets old ones. */
bool builds_sweep(GError **error);
