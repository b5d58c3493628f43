/* What the gateway goes by: the sandbox's policy, and the operator's settings above it. */
#pragma once

#include <openssl/ssl.h>

#include "base/loop.h"
#include "wire/egress_rules.h"

/* Valid until the next change. Before the first policy has come, it denies everything. */
const EgressPolicy *policy_current(void);
const EgressSettings *policy_settings(void);
bool policy_is_known(void);

/* Each takes its encoded form. A policy older than the current one is ignored. */
bool policy_set_settings(Bytes settings, GError **error);
bool policy_set(Bytes policy, GError **error);

typedef struct {
    Callback changed; /* may unwatch this watcher and any other */
    void *data;
    GList link;
} PolicyWatcher;

/* Unwatch before the watcher's memory goes. It is harmless on one that does not watch. */
void policy_watch(PolicyWatcher *watcher);
void policy_unwatch(PolicyWatcher *watcher);

/* egress_judge_connection() under the current policy, and then the operator's. */
Verdict policy_judge(const Destination *destination, EgressProtocol protocol);

/* Verifies servers by the host's authorities and the operator's. Borrowed; read at first use. */
SSL_CTX *policy_upstream_tls(GError **error);
