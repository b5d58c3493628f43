/*
 * The audit log. Entries go when they are old, and when there are too many of their type and
 * outcome, first for a sandbox and then for a tenant. So a flood of connections pushes out only its
 * own like. On a worker.
 */
#pragma once

#include "control/transaction.h"
#include "control/uplink.h"
#include "wire/egress.h"

typedef enum {
    AUDIT_CONNECTION,
    AUDIT_LOOKUP,
    AUDIT_REQUEST,
    AUDIT_POLICY_CHANGED,
    AUDIT_CREDENTIAL_CREATED,
    AUDIT_CREDENTIAL_ROTATED,
    AUDIT_CREDENTIAL_UPDATED,
    AUDIT_CREDENTIAL_DELETED,
    AUDIT_CREDENTIAL_USED,
    AUDIT_TYPE_COUNT,
} AuditType;

/* As they are stored and shown. */
extern const char *const audit_types[AUDIT_TYPE_COUNT + 1];

/* Text that does not apply is NULL or empty. */
typedef struct {
    uint32_t type;
    const char *tenant, *sandbox;
    AuditEntry entry;
    const char *credential, *credential_id;
    uint64_t version;    /* of the credential */
    const char *details; /* JSON: the policy, or the credential's settings */
    const char *id;
} AuditRecord;

void audit_init(void);

/*
 * Gives the record its time and ID, and commits it with the change that it tells of, which may be
 * empty. If not, that is guarded as by db_write().
 */
bool audit_commit(Transaction *change, const AuditRecord *record, GError **error);

/* For UPLINK_AUDIT. */
UplinkHandler audit_receive;

/* NULL is any. */
typedef struct {
    const char *tenant, *sandbox;
    const char *type; /* or the part of it before the dot */
    bool only_allowed, only_denied;
    const char *host, *credential;
    int64_t since_ms, before_ms;
    bool oldest_first;
    Cursor after;
} AuditQuery;

/* Lends each record to `each`, until that returns false. */
bool audit_list(const AuditQuery *query, bool (*each)(const AuditRecord *record, void *data),
                void *data, GError **error);

/* As AuditEntry of docs/openapi.json. */
json_t *audit_describe(const AuditRecord *record);
/* One line about a denial. */
char *audit_explain(const AuditRecord *record);

/* Removes what is too old. */
bool audit_sweep(GError **error);
