/* E2B's secrets, which are the credentials of the tenant's scope. */
#include "base/error.h"
#include "control/e2b/describe.h"
#include "control/egress/api_credentials.h"
#include "control/egress/credentials.h"

static json_t *describe(const Credential *credential)
{
    return json_pack("{s:s, s:s, s:I, s:o, s:o, s:o}", "secretID", credential->id, "name",
                     credential->name, "currentVersion", (json_int_t)credential->version,
                     "metadata", e2b_describe_map(credential->metadata), "createdAt",
                     json_time(credential->created_ms), "updatedAt",
                     json_time(credential->updated_ms));
}

static bool list(ApiCall *call, GError **error)
{
    return api_list_credentials(call, "", describe, error);
}

static bool create(ApiCall *call, GError **error)
{
    return json_only_members(call->body, (const char *[]){"name", "value", "metadata", NULL},
                             error) &&
           api_answer_credential(call, credentials_create(call->tenant, call->body, error),
                                 describe);
}

static bool get(ApiCall *call, GError **error)
{
    return api_answer_credential(call, credential_store_get(call->tenant, call->name, error),
                                 describe);
}

static bool update(ApiCall *call, GError **error)
{
    if (!json_only_members(call->body, (const char *[]){"value", "metadata", NULL}, error))
        return false;
    if (!json_is_string(json_object_get(call->body, "value")))
        return fail(error, STATUS_INVALID, "value must be a string");
    /* To E2B null is absent, where to Space it clears. */
    g_autoptr(json_t) change = json_pack("{s:O}", "value", json_object_get(call->body, "value"));
    if (!json_is_null(json_object_get(call->body, "metadata")))
        json_object_set(change, "metadata", json_object_get(call->body, "metadata"));
    return api_answer_credential(call, credentials_change(call->tenant, call->name, change, error),
                                 describe);
}

const Endpoint e2b_secret_endpoints[] = {
    {"GET", "/secrets", list, 200, WAITS_ON_DATABASE},
    {"POST", "/secrets", create, 201, WAITS_ON_NODE},
    {"GET", "/secrets/*", get, 200, WAITS_ON_DATABASE},
    {"POST", "/secrets/*", update, 200, WAITS_ON_NODE},
    {"DELETE", "/secrets/*", api_delete_credential, 204, WAITS_ON_NODE},
    {0},
};
