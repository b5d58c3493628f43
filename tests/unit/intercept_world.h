/*
 * All that interception takes from the rest of the gateway, played by the test: a policy, an audit
 * log, a control plane, and one server that is reached through socket pairs.
 */
#pragma once

#include <sys/socket.h>

#include "base/error.h"
#include "base/socket.h"
#include "base/tls.h"
#include "gateway/audit.h"
#include "gateway/dial.h"
#include "gateway/policy.h"
#include "gateway/uplink.h"
#include "http/server.h"
#include "turns.h"

#define HOST "api.test"
#define PROXY_LOGIN "bWU6c2VjcmV0"

static struct {
    EgressPolicy policy;
    GQueue watchers;
    GString *audit;

    Identity *authority;
    SSL_CTX *trusting;
    Buffer injections;
    Status credentials; /* what asking for them gives */
    bool silent;        /* the control plane does not answer */
    unsigned questions, credential_questions;

    HttpServer *server; /* NULL if it is down */
    SSL_CTX *server_tls;
    Transport *proxy; /* the next dial takes it, in the server's place */
    unsigned dials;
} world;

static inline Identity *issue(const char *name)
{
    return identity_issue(world.authority, (const char *[]){name, NULL}, 2, NULL);
}

static inline void world_start(void)
{
    world.authority = identity_new_authority("Test", NULL, 2, NULL);
    world.trusting = tls_unverified_context(NULL);
    X509_STORE_add_cert(SSL_CTX_get_cert_store(world.trusting), world.authority->certificate);
    SSL_CTX_set_verify(world.trusting, SSL_VERIFY_PEER, NULL);
    world.audit = g_string_new(NULL);
}

static inline Transport *connect_pair(Transport **other)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    *other = socket_transport_new(ends[1]);
    return socket_transport_new(ends[0]);
}

const EgressPolicy *policy_current(void)
{
    return &world.policy;
}

char *policy_proxy_authorization(void)
{
    return g_strdup("Basic " PROXY_LOGIN);
}

void policy_watch(PolicyWatcher *watcher)
{
    g_queue_push_tail(&world.watchers, watcher);
}

void policy_unwatch(PolicyWatcher *watcher)
{
    g_queue_remove(&world.watchers, watcher);
}

SSL_CTX *policy_upstream_tls(GError **error)
{
    return world.trusting;
}

void audit_record(const Destination *destination, EgressProtocol protocol, bool allowed,
                  const char *rule, const char *method, const char *target)
{
    g_string_append_printf(world.audit, "%c%s:%s;", allowed ? '+' : '-', target ? target : "",
                           rule);
}

struct Dial {
    Deferred turn;
    Dialed dialed;
    void *data;
};

static void finish_dial(void *data)
{
    g_autofree Dial *dial = data;
    g_autoptr(GError) error = NULL;
    Transport *near = NULL, *far;
    if (world.proxy) {
        near = g_steal_pointer(&world.proxy);
    } else if (world.server) {
        near = connect_pair(&far);
        http_server_adopt(world.server,
                          world.server_tls ? tls_transport_accept(far, world.server_tls) : far);
    } else {
        fail(&error, STATUS_UNAVAILABLE, "connection refused");
    }
    dial->dialed(near, (Ip){0}, error, dial->data);
}

Dial *dial_start(const Destination *destination, EgressProtocol protocol, Dialed dialed, void *data)
{
    Dial *dial = g_new(Dial, 1);
    *dial = (Dial){{finish_dial, dial}, dialed, data};
    deferred_schedule(&dial->turn);
    world.dials++;
    return dial;
}

void dial_cancel(Dial *dial)
{
    deferred_cancel(&dial->turn);
    g_free(dial);
}

struct Question {
    Deferred turn;
    UplinkOp op;
    Answered answered;
    void *data;
};

void question_cancel(Question *question)
{
    deferred_cancel(&question->turn);
    world.questions--;
    g_free(question);
}

static void answer(void *data)
{
    Question question = *(Question *)data;
    question_cancel(data);
    g_autoptr(GError) error = NULL;
    if (question.op == UPLINK_CREDENTIALS) {
        if (world.credentials)
            fail(&error, world.credentials, "not now");
        question.answered(buffer_bytes(&world.injections), error, question.data);
        return;
    }
    g_autoptr(Identity) leaf = issue(HOST);
    auto_buffer Buffer certificate = {0}, key = {0}, reply = {0};
    identity_encode(leaf, &certificate, &key, NULL);
    LeafIdentity issued = {buffer_bytes(&certificate), buffer_bytes(&key), INT64_MAX};
    question.answered(message_encode(&leaf_identity_schema, &issued, &reply), NULL, question.data);
}

Question *uplink_ask(UplinkOp op, Bytes body, Answered answered, void *data)
{
    Question *question = g_new(Question, 1);
    *question = (Question){{answer, question}, op, answered, data};
    world.questions++;
    world.credential_questions += op == UPLINK_CREDENTIALS;
    if (!world.silent)
        deferred_schedule(&question->turn);
    return question;
}
