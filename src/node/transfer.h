/* Moves snapshots between their folders and object storage. */
#pragma once

#include "node/archive.h"
#include "node/snapshot.h"

/* Stores the snapshot in `dir`, which stays. */
bool transfer_upload(const char *dir, ArchiveName name, GError **error);

/* Makes the snapshot in `dir`, unless it is there; and its template too. */
bool transfer_download(ArchiveName name, const char *dir, GError **error);

/* Stores a version that is in the node's folder of templates. */
bool transfer_upload_version(const char *tenant, const char *id, GError **error);

/* Opens any template that the tenant can use, and first fetches it unless it is on the node. */
Snapshot *transfer_obtain_template(const char *tenant, const char *id, GError **error);
