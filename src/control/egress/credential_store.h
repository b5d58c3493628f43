/*
 * Credentials in the database. One of a sandbox is held by that sandbox and by its later forks, and
 * lasts as long as any of them. On a worker.
 */
#pragma once

#include "control/egress/credential.h"
#include "control/store.h"
#include "control/transaction.h"

void credential_store_init(void);

/* Changes no row if its name is taken. */
void credential_store_insert(Transaction *transaction, const Credential *credential);
/* Stores it as its next revision. Changes no row if it has changed since it was read. */
void credential_store_update(Transaction *transaction, Credential *credential);
void credential_store_delete(Transaction *transaction, const Credential *credential);
/* Changes no row if a request now would exceed its rate. */
void credential_store_spend(Transaction *transaction, const Credential *credential);
/* Notes the change for each sandbox that it concerns; see delivery.h. */
void credential_store_note(Transaction *transaction, const Credential *credential, uint64_t change);

/* By ID, or by name in the tenant's scope. Both fail with STATUS_NOT_FOUND. */
Credential *credential_store_get(const char *tenant, const char *name, GError **error);
/* The narrowest of that name among the sandbox's and its tenant's. */
Credential *credential_store_resolve(const Sandbox *sandbox, const char *name, GError **error);

/* These return arrays of Credential. */

/* Newest first: those that the sandbox holds, or with "" those of the tenant's scope. */
GPtrArray *credential_store_list(const char *tenant, const char *sandbox, Cursor after,
                                 int64_t limit, GError **error);
/* Those of any scope that apply to the sandbox and have services: narrowest, then newest first. */
GPtrArray *credential_store_served(const Sandbox *sandbox, GError **error);
/* Those that a sandbox holds, and no living one does. */
GPtrArray *credential_store_orphans(const char *sandbox, GError **error);

/* How many others of its scope are like it in having services or not. */
bool credential_store_count(const Credential *credential, int64_t *count, GError **error);

void credential_store_inherit(Transaction *transaction, const char *parent, const char *child);
