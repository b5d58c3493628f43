#include "wire/egress.h"

DEFINE_SCHEMA(egress_rule_schema, EgressRule, FIELD(EgressRule, allow), FIELD(EgressRule, name),
              FIELD(EgressRule, hosts), FIELD(EgressRule, ports), FIELD(EgressRule, protocol),
              FIELD(EgressRule, methods), FIELD(EgressRule, paths));

DEFINE_SCHEMA(egress_policy_schema, EgressPolicy, FIELD(EgressPolicy, revision),
              FIELD(EgressPolicy, rules), FIELD(EgressPolicy, deny_by_default),
              FIELD(EgressPolicy, intercepted), FIELD(EgressPolicy, proxy),
              FIELD(EgressPolicy, kib_per_second), FIELD(EgressPolicy, max_connections));

DEFINE_SCHEMA(egress_settings_schema, EgressSettings, FIELD(EgressSettings, allow_private),
              FIELD(EgressSettings, name_servers), FIELD(EgressSettings, proxy),
              FIELD(EgressSettings, no_proxy), FIELD(EgressSettings, proxy_resolves),
              FIELD(EgressSettings, kib_per_second), FIELD(EgressSettings, max_connections));

DEFINE_SCHEMA(egress_target_schema, EgressTarget, FIELD(EgressTarget, host),
              FIELD(EgressTarget, port), FIELD(EgressTarget, method), FIELD(EgressTarget, path),
              FIELD(EgressTarget, address), FIELD(EgressTarget, by_address),
              FIELD(EgressTarget, overrides), FIELD(EgressTarget, body_pending));

DEFINE_SCHEMA(leaf_identity_schema, LeafIdentity, FIELD(LeafIdentity, certificate),
              FIELD(LeafIdentity, key), FIELD(LeafIdentity, expires_ms));

DEFINE_SCHEMA(injection_schema, Injection, FIELD(Injection, kind), FIELD(Injection, name),
              FIELD(Injection, value), FIELD(Injection, placeholder), FIELD(Injection, secrets));

DEFINE_SCHEMA(audit_entry_schema, AuditEntry, FIELD(AuditEntry, time_ms),
              FIELD(AuditEntry, allowed), FIELD(AuditEntry, protocol), FIELD(AuditEntry, host),
              FIELD(AuditEntry, address), FIELD(AuditEntry, port), FIELD(AuditEntry, method),
              FIELD(AuditEntry, path), FIELD(AuditEntry, rule), FIELD(AuditEntry, repeats));
