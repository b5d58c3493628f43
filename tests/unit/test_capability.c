/* Capabilities, and the gateway's own check of them. */
#include <openssl/evp.h>

#include "base/error.h"
#include "base/loop.h"
#include "channel_ends.h"
#include "gateway/ingress.h"
#include "wire/node.h"

#define ISSUED_MS INT64_C(1800000000000)

static const Execution execution = {"box", 2, "node", SUBSTRATE_HOST, 7};
static const Access web = {PURPOSE_PORT, 8000, PROTOCOL_HTTP};

static const struct {
    Execution execution;
    Status status;
} other_executions[] = {
    {{"other", 2, "node", SUBSTRATE_HOST, 7}, STATUS_DENY},
    {{"other", 3, "node", SUBSTRATE_HOST, 7}, STATUS_DENY},
    {{"box", 1, "node", SUBSTRATE_HOST, 7}, STATUS_REFRESH_ROUTE},
    {{"box", 3, "node", SUBSTRATE_HOST, 7}, STATUS_REFRESH_ROUTE},
    {{"box", 2, "other", SUBSTRATE_HOST, 7}, STATUS_REFRESH_ROUTE},
    {{"box", 2, "node", "pod", 7}, STATUS_REFRESH_ROUTE},
    {{"box", 2, "node", SUBSTRATE_HOST, 8}, STATUS_REFRESH_ROUTE},
};

static const Access other_accesses[] = {
    {PURPOSE_LIFECYCLE},
    {PURPOSE_FILES, 8000, PROTOCOL_HTTP},
    {PURPOSE_PORT, 8001, PROTOCOL_HTTP},
    {PURPOSE_PORT, 8000, PROTOCOL_HTTPS},
};

static EVP_PKEY *key, *other_key;
static uint8_t public_key[CAPABILITY_KEY_SIZE];
/* One for all cases, so that what it remembers is put to the test too. */
static Verifier *verifier;

static Status judge(Bytes signed_form, int64_t now)
{
    g_autoptr(GError) error = NULL;
    Capability capability;
    bool granted = capability_verify(verifier, signed_form, web, now, &capability, &error) &&
                   capability_match(&capability, &execution, &error);
    g_assert_true(granted == !error);
    return error_status(error);
}

static Status judge_signed(EVP_PKEY *signer, const Execution *granted, Access access, int64_t age)
{
    auto_buffer Buffer buffer = {0};
    return judge(capability_sign(signer, granted, access, ISSUED_MS, &buffer), ISSUED_MS + age);
}

static void test_age(void)
{
    g_assert_cmpint(judge_signed(key, &execution, web, -15000), ==, STATUS_OK);
    g_assert_cmpint(judge_signed(key, &execution, web, -15001), ==, STATUS_DENY);
    g_assert_cmpint(judge_signed(key, &execution, web, 135000), ==, STATUS_OK);
    g_assert_cmpint(judge_signed(key, &execution, web, 135001), ==, STATUS_DENY);
}

static void test_signature(void)
{
    g_assert_cmpint(judge_signed(other_key, &execution, web, 0), ==, STATUS_DENY);

    auto_buffer Buffer buffer = {0};
    Bytes whole = capability_sign(key, &execution, web, ISSUED_MS, &buffer);
    g_assert_cmpint(judge(whole, ISSUED_MS), ==, STATUS_OK);
    for (size_t at = 0; at < whole.size; at++) {
        g_assert_cmpint(judge(BYTES(whole.data, at), ISSUED_MS), ==, STATUS_DENY);
        buffer.memory[at] ^= 1;
        g_assert_cmpint(judge(whole, ISSUED_MS), ==, STATUS_DENY);
        buffer.memory[at] ^= 1;
    }
    buffer_append(&buffer, BYTES("", 1));
    g_assert_cmpint(judge(buffer_bytes(&buffer), ISSUED_MS), ==, STATUS_DENY);
}

static void test_identity_and_access(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(other_executions); i++) {
        const Execution *other = &other_executions[i].execution;
        g_assert_cmpint(judge_signed(key, other, web, 0), ==, other_executions[i].status);
        /* A route is repaired only for a capability that is good otherwise. */
        g_assert_cmpint(judge_signed(key, other, other_accesses[0], 0), ==, STATUS_DENY);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(other_accesses); i++)
        g_assert_cmpint(judge_signed(key, &execution, other_accesses[i], 0), ==, STATUS_DENY);
}

typedef struct {
    End *node, gateway, *to_bridge, *bridge;
    Ingress *ingress;
} Chain;

static void chain_set_up(Chain *chain, const void *unused)
{
    static const ChannelHandler handler = {ingress_serve, ignore_output};
    chain->node = end_new(CHANNEL_CALLER);
    chain->to_bridge = end_new(CHANNEL_CALLER);
    chain->bridge = end_new(CHANNEL_CALLEE);
    chain->ingress = ingress_new(chain->to_bridge->channel);
    chain->gateway.channel = channel_new(CHANNEL_CALLEE, MAX_STREAMS, &handler, chain->ingress);
    begin(chain->node, &chain->gateway);
    begin(chain->to_bridge, chain->bridge);
}

static void chain_tear_down(Chain *chain, const void *unused)
{
    channel_free(chain->gateway.channel);
    ingress_free(chain->ingress);
    end_free(chain->node);
    end_free(chain->to_bridge);
    end_free(chain->bridge);
}

/* Only what is admitted, and so stays open, reaches the bridge. */
static int ask(Chain *chain, NodeOp op, const Schema *schema, const void *request)
{
    auto_buffer Buffer buffer = {0};
    unsigned before = chain->bridge->records->len;
    Bytes payload = message_encode(schema, request, &buffer);
    Record *record = end_open(chain->node, (StreamRequest){(uint8_t)op, .payload = payload});
    converse(chain->node, &chain->gateway);
    converse(chain->to_bridge, chain->bridge);
    g_assert_cmpuint(chain->bridge->records->len - before, ==, record->status == STILL_OPEN);
    return record->status;
}

static int assign(Chain *chain, const Execution *served, size_t key_size)
{
    return ask(chain, GATEWAY_ASSIGN, &gateway_assignment_schema,
               &(GatewayAssignment){*served, BYTES(public_key, key_size)});
}

static int relay(Chain *chain, GuestOp op, Capability grant, EVP_PKEY *signer)
{
    auto_buffer Buffer capability = {0}, body = {0};
    NodeRequest request = {
        "box",
        capability_sign(signer, &grant.execution, grant.access, grant.issued_ms, &capability), op,
        web.protocol, message_encode(&guest_dial_schema, &(GuestDial){web.port}, &body)};
    int status = ask(chain, NODE_RELAY, &node_request_schema, &request);
    if (status == STILL_OPEN) {
        const GString *passed_on = last_record(chain->bridge)->heard;
        g_assert_cmpmem(passed_on->str, passed_on->len, request.body.data, request.body.size);
    }
    return status;
}

static int dial(Chain *chain, const Execution *granted, Access access)
{
    return relay(chain, GUEST_DIAL, (Capability){0, *granted, access, now_ms()}, key);
}

static void test_assignment(Chain *chain, const void *unused)
{
    const Execution *next = &other_executions[3].execution;
    g_assert_cmpint(assign(chain, &execution, sizeof public_key - 1), !=, STATUS_OK);
    g_assert_cmpint(dial(chain, &execution, web), ==, STATUS_DENY);
    g_assert_cmpint(assign(chain, &execution, sizeof public_key), ==, STATUS_OK);
    g_assert_cmpint(assign(chain, &execution, sizeof public_key), ==, STATUS_OK);
    g_assert_cmpint(assign(chain, next, sizeof public_key), ==, STATUS_DENY);
    g_assert_cmpint(dial(chain, &execution, web), ==, STILL_OPEN);
}

static void test_admission(Chain *chain, const void *unused)
{
    assign(chain, &execution, sizeof public_key);
    for (size_t i = 0; i < G_N_ELEMENTS(other_executions); i++)
        g_assert_cmpint(dial(chain, &other_executions[i].execution, web), ==,
                        other_executions[i].status);
    for (size_t i = 0; i < G_N_ELEMENTS(other_accesses); i++)
        g_assert_cmpint(dial(chain, &execution, other_accesses[i]), ==, STATUS_DENY);

    Capability good = {0, execution, web, now_ms()}, old = good, commands = good;
    old.issued_ms -= 2 * CAPABILITY_LIFETIME_MS;
    commands.access = (Access){PURPOSE_PROCESSES, .protocol = web.protocol};
    g_assert_cmpint(relay(chain, GUEST_DIAL, good, other_key), ==, STATUS_DENY);
    g_assert_cmpint(relay(chain, GUEST_DIAL, old, key), ==, STATUS_DENY);
    g_assert_cmpint(relay(chain, GUEST_PROCESS_START, commands, key), ==, STATUS_DENY);
    g_assert_cmpint(ask(chain, NODE_START, &node_request_schema, &(NodeRequest){"box"}), ==,
                    STATUS_UNSUPPORTED);
    g_assert_cmpint(relay(chain, GUEST_DIAL, good, key), ==, STILL_OPEN);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    other_key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
    EVP_PKEY_get_raw_public_key(key, public_key, &(size_t){sizeof public_key});
    verifier = verifier_new(
        EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, public_key, sizeof public_key));

    g_test_add_func("/capability/age", test_age);
    g_test_add_func("/capability/signature", test_signature);
    g_test_add_func("/capability/identity-and-access", test_identity_and_access);
    g_test_add("/gateway/assignment", Chain, NULL, chain_set_up, test_assignment, chain_tear_down);
    g_test_add("/gateway/admission", Chain, NULL, chain_set_up, test_admission, chain_tear_down);
    int status = g_test_run();
    verifier_free(verifier);
    EVP_PKEY_free(key);
    EVP_PKEY_free(other_key);
    return status;
}
