#include "gateway/ingress.h"

#include "base/error.h"
#include "base/loop.h"
#include "wire/node.h"

struct Ingress {
    Channel *bridge;
    Execution execution;
    Verifier *verifier; /* NULL until assigned */
};

Ingress *ingress_new(Channel *bridge)
{
    Ingress *ingress = g_new0(Ingress, 1);
    ingress->bridge = bridge;
    return ingress;
}

void ingress_free(Ingress *ingress)
{
    g_clear_pointer(&ingress->verifier, verifier_free);
    g_free(ingress);
}

static bool assign(Ingress *ingress, Bytes payload, GError **error)
{
    GatewayAssignment assignment;
    if (!message_decode(&gateway_assignment_schema, payload, &assignment))
        return fail(error, STATUS_INVALID, "the assignment is malformed");
    if (ingress->verifier)
        return execution_equal(&assignment.execution, &ingress->execution) ||
               fail(error, STATUS_DENY, "the gateway serves another execution");

    EVP_PKEY *key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, assignment.public_key.data,
                                                assignment.public_key.size);
    if (!key)
        return fail_openssl(error, "the assignment holds no usable key");
    ingress->execution = assignment.execution;
    ingress->verifier = verifier_new(key);
    return true;
}

static bool admit(Ingress *ingress, Stream *stream, const StreamRequest *outer, GError **error)
{
    NodeRequest request;
    Access access;
    Capability capability;
    if (!ingress->verifier || !message_decode(&node_request_schema, outer->payload, &request) ||
        request.guest_op != GUEST_DIAL)
        return fail(error, STATUS_DENY, "the gateway takes only port traffic of its execution");
    if (!node_relay_access(&request, &access, error) ||
        !capability_verify(ingress->verifier, request.capability, access, now_ms(), &capability,
                           error) ||
        !capability_match(&capability, &ingress->execution, error))
        return false;

    stream_relay(stream, ingress->bridge,
                 &(StreamRequest){.op = GUEST_DIAL, .id = outer->id, .payload = request.body});
    return true;
}

void ingress_serve(Stream *stream, const StreamRequest *request, void *ingress)
{
    g_autoptr(GError) error = NULL;
    if (request->op == GATEWAY_ASSIGN)
        assign(ingress, request->payload, &error);
    else if (request->op != NODE_RELAY)
        fail(&error, STATUS_UNSUPPORTED, "the gateway does not know request %u", request->op);
    else if (admit(ingress, stream, request, &error))
        return;
    stream_finish(stream, error);
}
