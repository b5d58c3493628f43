/*
 * What can happen to a credential. A change is in the audit log and durable, and its services have
 * reached the running sandboxes, before it returns. `tenant` is "" for the operator. On a worker.
 */
#pragma once

#include "control/egress/credential_store.h"

/* `request` is NewCredential of docs/openapi.json. */
Credential *credentials_create(const char *tenant, json_t *request, GError **error);
/* `request` is CredentialChange. `name` is as for credential_store_get(). */
Credential *credentials_change(const char *tenant, const char *name, json_t *request,
                               GError **error);
bool credentials_delete(const char *tenant, const char *name, GError **error);

/* For a sandbox that is being deleted: deletes those that only it held. */
bool credentials_release(const char *sandbox, GError **error);
