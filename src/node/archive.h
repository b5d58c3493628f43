/*
 * Snapshots in object storage. Each is a versioned manifest that pins its template and lists the
 * chunks in which it differs from it. Calls block, and may come from any thread.
 */
#pragma once

#include <glib.h>

#include "wire/execution.h"

/* Opens the object store and the local key, and starts the collector of unreferenced objects. */
bool archive_start(const char *objects_dir, const char *key_file, GError **error);

typedef struct {
    const char *tenant, *sandbox, *snapshot;
} ArchiveName;

/* Builds of `base` belong to no tenant. Each stays for as long as a manifest pins it. */
#define ARCHIVE_TEMPLATE(id) ((ArchiveName){"_templates", "_templates", (id)})

/*
 * Where any template that the tenant can use is. A version is stored like a snapshot of its owner,
 * and stays until it is removed: only the control plane knows when nothing needs it.
 */
ArchiveName archive_name_template(const char *tenant, const char *id);

typedef struct {
    Bytes info; /* the caller's own description */
    Bytes devices;
    int memory; /* -1 if there is none */
    int disk;
} ArchiveParts;

/*
 * Stores the snapshot, or replaces it, and before it the template if that is not yet stored. With a
 * NULL `template_id` it is stored whole. It is listed, and this returns, only once all is durable.
 */
bool archive_put(ArchiveName name, const ArchiveParts *parts, const char *template_id,
                 const ArchiveParts *template, GError **error);

/* The `info` of each of a sandbox's snapshots, as GBytes. Logs and skips one that is damaged. */
GPtrArray *archive_list(const char *tenant, const char *sandbox, GError **error);

/* A stored snapshot, verified. Nothing that it needs is collected while it is open. */
typedef struct Archived Archived;

/* STATUS_NOT_FOUND if there is none. */
Archived *archive_open(ArchiveName name, GError **error);
void archived_close(Archived *archived);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archived, archived_close)

Bytes archived_info(const Archived *archived);
/* NULL if it was stored whole. */
const char *archived_template(const Archived *archived);

/*
 * Fills the empty files `memory` (-1 if it has none) and `disk`, as reflinks of the template's with
 * the chunks over them, and appends the devices. It syncs nothing. A chunk that is missing or fails
 * verification is an error that says so.
 */
bool archived_fetch(const Archived *archived, const ArchiveParts *template, int memory, int disk,
                    Buffer *devices, GError **error);

/* STATUS_NOT_FOUND if there is none. What only it referred to is collected soon after. */
bool archive_remove(ArchiveName name, GError **error);
