/*
 * The values of credentials, by version. New ones go to the back end that the settings name; each
 * is read from the one that it went to. A value is on record before it is stored and until it is
 * erased, so no crash leaves one behind. On a worker.
 */
#pragma once

#include "control/transaction.h"
#include "wire/execution.h"

#define VERSIONS_KEPT 10

/* Stores a value and writes its new ID. It is erased again unless custody_keep() follows soon. */
bool custody_put(const char *tenant, const char *value, char id[NAME_SIZE], GError **error);
void custody_keep(Transaction *transaction, const char *id, const char *credential,
                  int64_t version);
/* The versions up to `last` can no longer be read, and custody_sweep() erases them. */
void custody_discard(Transaction *transaction, const char *credential, int64_t last);

/* STATUS_NOT_FOUND if there is no such version. The result is for auto_secret. */
char *custody_get(const char *tenant, const char *credential, int64_t version, GError **error);

typedef struct {
    int64_t version, created_ms;
} KeptVersion;

/* Of KeptVersion, newest first. */
GArray *custody_list(const char *credential, GError **error);

bool custody_sweep(GError **error);
