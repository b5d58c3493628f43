/* Space's own API: what E2B's lacks. */
#include "control/api_call.h"
#include "control/lifecycle.h"

static bool get_sandbox(ApiCall *call, GError **error)
{
    g_autoptr(Sandbox) sandbox = lifecycle_get(call->tenant, call->name, error);
    if (!sandbox)
        return false;
    call->response = json_pack("{s:s, s:s, s:s, s:I}", "id", sandbox->execution.sandbox, "state",
                               state_names[sandbox->state], "node", sandbox->execution.node,
                               "generation", (json_int_t)sandbox->execution.generation);
    return true;
}

const Endpoint space_endpoints[] = {
    {"GET", "/space/v1/sandboxes/*", get_sandbox, 200, WAITS_ON_DATABASE},
    {0},
};
