/* What a gateway is told about its guest's traffic, and what it tells in return. */
#pragma once

#include "wire/execution.h"

/* Stored: only append. */
typedef enum {
    EGRESS_ANY_PROTOCOL,
    EGRESS_TCP,
    EGRESS_UDP,
    EGRESS_DNS,  /* these two only in the audit log */
    EGRESS_HTTP, /* one request */
} EgressProtocol;

/* Matches what all of its lists match. An empty list matches anything. */
typedef struct {
    bool allow;
    const char *name; /* what a denial calls it, such as "denyOut[2]" */
    TextList hosts;   /* addresses, CIDRs, names and *.names, in lower case */
    TextList ports;   /* "443" or "8000-8999" */
    uint32_t protocol;
    TextList methods, paths; /* with either, it is about HTTP requests; `*` in a path is any text */
} EgressRule;

/* The operator's settings come on top of this, from the node. */
typedef struct {
    uint64_t revision; /* a gateway never goes back to an earlier one */
    Bytes rules;       /* a list of EgressRule; the first that matches decides */
    bool deny_by_default;
    TextList
        intercepted;   /* HOST:PORT, where HOST may be *.name: requests to these get Injections */
    const char *proxy; /* the sandbox's own upstream proxy, as a URL with any user and password */
    uint32_t kib_per_second, max_connections; /* 0 leaves each to the operator */
} EgressPolicy;

/* The operator's [network] settings, with the host's name servers where it names none. */
typedef struct {
    const char *allow_private, *name_servers, *proxy, *no_proxy;
    bool proxy_resolves;
    uint32_t kib_per_second, max_connections;
} EgressSettings;

/* A verified TLS connection, and for UPLINK_CREDENTIALS the request that is about to go into it. */
typedef struct {
    const char *host;
    uint32_t port;
    const char *method, *path;

    /* For UPLINK_CERTIFICATE, where `host` may be empty. */
    const char *address;
    bool by_address;

    TextList overrides; /* methods that its headers ask the server to take it for */
    /* If so, and a field is to be replaced, the reply is one empty INJECT_FIELD: ask again. */
    bool body_pending;
} EgressTarget;

/* For the target's host or address, from the interception authority. Both are DER. */
typedef struct {
    Bytes certificate, key;
    int64_t expires_ms;
} LeafIdentity;

typedef enum {
    INJECT_NOTHING, /* only masks */
    INJECT_HEADER,  /* sets the header; basic auth is one too */
    INJECT_QUERY,   /* sets the parameter */
    INJECT_FIELD,   /* replaces `placeholder` in that field of a form or JSON body */
} InjectionKind;

/*
 * A reply that is an error ends the request: STATUS_EXHAUSTED for a rate limit, STATUS_FORBIDDEN
 * for a credential that is missing, expired or not for this service.
 */
typedef struct {
    uint32_t kind;
    const char *name, *value, *placeholder;
    TextList secrets; /* what the response must not show, in any of its usual encodings */
} Injection;

typedef struct {
    int64_t time_ms;
    bool allowed;
    uint32_t protocol;
    const char *host, *address; /* either may be empty */
    uint32_t port;
    const char *method, *path; /* never the query */
    const char *rule;          /* the one that decided, or why else it was refused */
    uint32_t repeats;          /* further ones just like it, which have no entry of their own */
} AuditEntry;

extern const Schema egress_rule_schema, egress_policy_schema, egress_settings_schema,
    egress_target_schema, leaf_identity_schema, injection_schema, audit_entry_schema;
