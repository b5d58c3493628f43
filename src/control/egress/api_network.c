/* Space's own calls for a sandbox's network policy. */
#include "control/api_call.h"
#include "control/egress/change.h"
#include "control/lifecycle.h"

/* Takes the document, which may be NULL after a failure. */
static bool answer(ApiCall *call, json_t *result)
{
    g_autoptr(json_t) document = result;
    if (document)
        call->response = network_describe(document);
    return document != NULL;
}

static bool get_network(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get(call->tenant, call->name, error);
    return sandbox && answer(call, network_of(sandbox, error));
}

static bool put_network(ApiCall *call, GError **error)
{
    return answer(call, network_change(call->tenant, call->name, network_read, call->body, error));
}

const Endpoint network_endpoints[] = {
    {"GET", "/space/v1/sandboxes/*/network", get_network, 200, WAITS_ON_DATABASE},
    {"PUT", "/space/v1/sandboxes/*/network", put_network, 200, WAITS_ON_NODE},
    {0},
};
