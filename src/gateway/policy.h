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
/* Only the operator's. */
bool policy_reaches(const Destination *destination);

#define RULE_PRIVATE "private address, which the operator has not opened"

/* Whether the way there leads through the operator's proxy; and through either proxy. */
bool policy_uses_operators_proxy(const Destination *destination);
bool policy_uses_proxy(const Destination *destination);
/* Whether the last proxy on the way is one for HTTP; and then its Proxy-Authorization, if any. */
bool policy_uses_http_proxy(const Destination *destination);
char *policy_proxy_authorization(void);

/* Each is the lower of the sandbox's limit and the operator's. */
uint32_t policy_max_connections(void);
uint32_t policy_kib_per_second(void);

/* Verifies servers by the host's authorities and the operator's. Borrowed; read at first use. */
SSL_CTX *policy_upstream_tls(GError **error);
