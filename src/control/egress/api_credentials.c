/* Space's own calls for credentials: a tenant's, and on the admin socket the installation's. */
#include "control/egress/api_credentials.h"
#include "base/error.h"
#include "control/e2b/page.h"
#include "control/egress/credentials.h"
#include "control/egress/custody.h"
#include "control/lifecycle.h"

static json_t *describe(const Credential *credential)
{
    const char *scope = *credential->sandbox  ? "sandbox"
                        : *credential->tenant ? "tenant"
                                              : "installation";
    json_t *object = json_pack(
        "{s:s, s:s, s:s, s:s?, s:I, s:o, s:o}", "id", credential->id, "name", credential->name,
        "scope", scope, "sandbox", *credential->sandbox ? credential->sandbox : NULL, "version",
        (json_int_t)credential->version, "createdAt", json_time(credential->created_ms),
        "updatedAt", json_time(credential->updated_ms));
    json_object_update_new(object, credential_settings(credential));
    return object;
}

bool api_answer_credential(ApiCall *call, Credential *result, CredentialDescriber *describer)
{
    g_autoptr(Credential) credential = result;
    if (credential)
        call->response = describer(credential);
    return credential != NULL;
}

bool api_list_credentials(ApiCall *call, const char *sandbox, CredentialDescriber *describer,
                          GError **error)
{
    g_auto(Page) page;
    if (!page_begin(&page, call, error))
        return false;
    g_autoptr(GPtrArray) found =
        credential_store_list(call->tenant, sandbox, page.after, page.limit + 1, error);
    for (unsigned i = 0; found && i < found->len; i++) {
        const Credential *credential = found->pdata[i];
        page_add(&page, credential->created_ms, credential->id + strlen(CREDENTIAL_ID_PREFIX),
                 describer(credential));
    }
    return found != NULL;
}

bool api_delete_credential(ApiCall *call, GError **error)
{
    return credentials_delete(call->tenant, call->name, error);
}

static bool list(ApiCall *call, GError **error)
{
    const char *id = query_get(call->query, "sandbox");
    g_autoptr(Sandbox) sandbox = id ? lifecycle_get(call->tenant, id, error) : NULL;
    return (!id || sandbox) && api_list_credentials(call, id ? id : "", describe, error);
}

static bool create(ApiCall *call, GError **error)
{
    return api_answer_credential(call, credentials_create(call->tenant, call->body, error),
                                 describe);
}

static bool get(ApiCall *call, GError **error)
{
    return api_answer_credential(call, credential_store_get(call->tenant, call->name, error),
                                 describe);
}

static bool change(ApiCall *call, GError **error)
{
    return api_answer_credential(
        call, credentials_change(call->tenant, call->name, call->body, error), describe);
}

static bool list_versions(ApiCall *call, GError **error)
{
    g_autoptr(Credential) credential = credential_store_get(call->tenant, call->name, error);
    g_autoptr(GArray) versions = credential ? custody_list(credential->id, error) : NULL;
    if (!versions)
        return false;
    call->response = json_array();
    for (unsigned i = 0; i < versions->len; i++) {
        const KeptVersion *kept = &g_array_index(versions, KeptVersion, i);
        json_array_append_new(call->response,
                              json_pack("{s:I, s:o, s:b}", "version", (json_int_t)kept->version,
                                        "createdAt", json_time(kept->created_ms), "current",
                                        kept->version == credential->version));
    }
    return true;
}

const Endpoint credential_endpoints[] = {
    {"GET", "/space/v1/credentials", list, 200, WAITS_ON_DATABASE},
    {"POST", "/space/v1/credentials", create, 201, WAITS_ON_NODE},
    {"GET", "/space/v1/credentials/*", get, 200, WAITS_ON_DATABASE},
    {"PATCH", "/space/v1/credentials/*", change, 200, WAITS_ON_NODE},
    {"DELETE", "/space/v1/credentials/*", api_delete_credential, 204, WAITS_ON_NODE},
    {"GET", "/space/v1/credentials/*/versions", list_versions, 200, WAITS_ON_DATABASE},
    {0},
};
