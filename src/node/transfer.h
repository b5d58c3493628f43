/* Moves snapshots between their folders and object storage. */
#pragma once

#include "node/archive.h"
#include "node/snapshot.h"

/* Stores the snapshot in `dir`, which stays. */
bool transfer_upload(const char *dir, ArchiveName name, GError **error);

/* Makes the snapshot in `dir`, unless it is there; and its template too. */
bool transfer_download(ArchiveName name, const char *dir, GError **error);
