/* What Space's calls for credentials share with E2B's for secrets. */
#pragma once

#include "control/api_call.h"
#include "control/egress/credential.h"

typedef json_t *CredentialDescriber(const Credential *credential);

/* Takes the credential, which may be NULL after a failure. */
bool api_answer_credential(ApiCall *call, Credential *result, CredentialDescriber *describer);
/* One page. `sandbox` is as for credential_store_list(). */
bool api_list_credentials(ApiCall *call, const char *sandbox, CredentialDescriber *describer,
                          GError **error);
bool api_delete_credential(ApiCall *call, GError **error);
